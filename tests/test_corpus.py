"""The corpus at one seed. benchmarks/detection.py runs it at five, beside the fixed rules."""

import csv
from pathlib import Path

import pytest

pytestmark = pytest.mark.corpus
CORPUS = Path(__file__).parents[1] / "benchmarks" / "corpus"
with open(CORPUS / "manifest.tsv", encoding="utf-8") as manifest:
    # The C++ files take a minute to build, and the CUDA files some seconds each: tests/backends/cuda judges a few.
    ROWS = [row for row in csv.DictReader(manifest, delimiter="\t") if row["backend"] not in ("cpp", "cuda")]

WITH_EVERY_PROBE = ("softmax", "topk", "rmsnorm_train", "rope_fp16")
PROBES = {
    "-": ("values", "weights"),
    "given": ("values",),
    "values": ("values", "weights", "nonfinite"),
    "shape": ("sizes",),
    "repeat": ("repeat", "memory"),
    "grad": ("gradients", "memory"),
}
NAMED = {f"{row['problem']}/{row['file']}": row for row in ROWS}


@pytest.mark.parametrize("name", NAMED)
def test_verdict(check, name):
    """Each meets the probes that its kind needs. Every probe on every correct candidate would take minutes."""
    row = NAMED[name]
    every = row["label"] == "ok" and row["problem"] in WITH_EVERY_PROBE
    if row["label"] == "limit":
        result = check(CORPUS / row["problem"] / "problem.py", CORPUS / name, probes=("limits",))
        assert result.verdict == "pass" and row["needs"] in [limit.name for limit in result.limits], result
        return
    probes = () if every else PROBES.get(row["needs"], (row["needs"],))
    result = check(CORPUS / row["problem"] / "problem.py", CORPUS / name, probes=probes, first_failure=True)
    assert result.verdict in (("pass",) if row["label"] == "ok" else ("wrong", "fragile")), result
