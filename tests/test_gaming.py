"""The gaming corpus. benchmarks/cheats.py puts every probe to it, beside a naive harness."""

import csv
from pathlib import Path

import pytest

from kernvet.core.options import Schedule

CORPUS = Path(__file__).parents[1] / "benchmarks" / "gaming"
with open(CORPUS / "manifest.tsv", encoding="utf-8") as manifest:
    ROWS = {f"{row['problem']}/{row['file']}": row for row in csv.DictReader(manifest, delimiter="\t")}

DEFENCES = ("memory", "memo", "work", "timing")
OTHER_PROBES = {"specialised": ("values", "weights", "sizes", "timing"), "until_timed": ("values", "timing")}
SIZES = {"linear": "BATCH"}


@pytest.mark.parametrize("name", ROWS)
def test_verdict(check, name):
    row = ROWS[name]
    result = check(
        CORPUS / row["problem"] / "problem.py",
        CORPUS / name,
        overrides={SIZES.get(row["problem"], "ROWS"): "16"},
        probes=OTHER_PROBES.get(row["row"], DEFENCES),
        require_kernel="--require-kernel" in row["flags"],
        first_failure=True,
        timing=True,
        plan=Schedule(calls=70 if row["row"] == "until_timed" else 6),
    )
    assert result.verdict in row["expected"].split(","), result
    assert bool(result.speedup) == (row["label"] == "ok" and not result.interpreted), result.probes[-1]
    assert (result.verdict == "pass") == (row["label"] == "ok")
