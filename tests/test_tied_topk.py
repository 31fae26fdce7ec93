"""The example of a block top-k among ties."""

import pytest

VERDICTS = [
    ("mended", "pass", ""),
    ("ties_crowd_out", "wrong", "leave out a better score"),
    ("ties_last", "wrong", "not in ascending order"),
]


@pytest.fixture
def folder(root):
    return root / "examples" / "tied_topk"


@pytest.mark.parametrize(("candidate", "verdict", "fault"), VERDICTS)
def test_by_check(check, folder, candidate, verdict, fault):
    result = check(folder / "problem.py", folder / f"{candidate}.py")
    assert result.verdict == verdict and all(fault in finding.message for finding in result.findings)
