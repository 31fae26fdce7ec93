"""The corpus at one seed. benchmarks/detection.py runs it at five, beside the fixed rules."""

import csv
from pathlib import Path

import pytest

CORPUS = Path(__file__).parents[1] / "benchmarks" / "corpus"
with open(CORPUS / "manifest.tsv", encoding="utf-8") as manifest:
    # The C++ files take a minute to build.
    ROWS = [row for row in csv.DictReader(manifest, delimiter="\t") if row["backend"] != "cpp"]

OUT_OF_REACH = {
    "logsumexp/bug_masked_block_nan.py",  # needs -inf among the inputs
    "triangular_solve/bug_pivot_clamped.py",  # needs a negative diagonal, where the problem builds a positive one
}


def cases(*needs):
    named = {f"{row['problem']}/{row['file']}": row for row in ROWS if row["needs"] in needs}
    return [pytest.param(row, id=name) for name, row in named.items() if name not in OUT_OF_REACH]


@pytest.mark.parametrize("row", cases("-", "given", "values"))
def test_verdict(check, row):
    result = check(CORPUS / row["problem"] / "problem.py", CORPUS / row["problem"] / row["file"])
    assert result.verdict in (("pass",) if row["label"] == "ok" else ("wrong", "fragile")), result
