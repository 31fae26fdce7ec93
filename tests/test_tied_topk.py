"""The example of a block top-k among ties."""

import runpy

import pytest
import torch

import kernvet as kv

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


@pytest.mark.parametrize(("candidate", "verdict", "fault"), VERDICTS)
def test_by_verify(folder, candidate, verdict, fault):
    problem, kernel = (runpy.run_path(str(folder / f"{name}.py")) for name in ("problem", candidate))
    torch.manual_seed(0)
    inputs, models = problem["get_inputs"](), (kernel["ModelNew"](512), problem["Model"](512))
    try:
        result = kv.using(outputs=problem["get_contracts"]()).verify(*models, *inputs)
    except kv.Failure as failure:
        result = failure.result
    assert result.verdict == verdict and all(fault in finding.message for finding in result.findings)
    assert result.interpreted
    ours, torchs = (model(*inputs)[0].sort().values for model in models)
    assert not torch.equal(ours, torchs)
