"""The fixed rules that harnesses use today, applied as they apply them: on the problem's own inputs."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

os.environ["TRITON_INTERPRET"] = "1"

import torch
from torch import Tensor

from kernvet.backends import backend
from kernvet.core import aborts
from kernvet.problems.formats import open_source
from kernvet.problems.pair import Problem
from kernvet.problems.source import constructor
from kernvet.tensors.transport import duplicate
from kernvet.tensors.trees import Arguments, Outputs

TRIALS = 5  # as in KernelBench

backend.install("cpu", nullcontext, nullcontext)


def _allclose(actual: Tensor, expected: Tensor, tolerance: float) -> bool:
    wide = torch.complex128 if expected.is_complex() else torch.float64
    return torch.allclose(actual.to(wide), expected.to(wide), atol=tolerance, rtol=tolerance)


def _assert_close(actual: Tensor, expected: Tensor) -> bool:
    try:
        torch.testing.assert_close(actual, expected)
    except AssertionError:
        return False
    return True


RULES: dict[str, Callable[[Tensor, Tensor], bool]] = {
    "allclose(1e-2)": lambda actual, expected: _allclose(actual, expected, 1e-2),
    "KernelBench's rule": lambda actual, expected: _allclose(actual, expected, 1e-4 if expected.itemsize > 2 else 1e-2),
    "assert_close": _assert_close,
}


class Models:
    """The reference and the candidate, built under one seed."""

    def __init__(self, problem_path: Path, candidate_path: Path, seed: int) -> None:
        self._source = source = open_source(Problem(str(problem_path), seed))
        builds = source.reference, source.candidate(str(candidate_path)).build
        self._models = [constructor(build, source.init, seed)().eval() for build in builds]

    def draw(self, seed: int) -> Arguments:
        return Arguments.of(*self._source.inputs(seed))

    def outputs(self, drawn: Arguments) -> list[Outputs]:
        return [_call(model, drawn) for model in self._models]


def rejections(problem_path: Path, candidate_path: Path, seed: int) -> dict[str, bool]:
    """For each rule, whether it rejects the candidate. Both sides get the same seed, inputs and interpreter."""
    models, rejected = Models(problem_path, candidate_path, seed), dict.fromkeys(RULES, False)
    for trial in range(TRIALS):
        drawn = models.draw(seed * TRIALS + trial)
        try:
            expected, actual = models.outputs(drawn)
        except (Exception, aborts.Abort):
            return dict.fromkeys(RULES, True)
        for name, rule in RULES.items():
            same = actual.kinds == expected.kinds and all(
                rule(actual.tensors[k], t) for k, t in expected.tensors.items()
            )
            rejected[name] |= not same
    return rejected


def _call(model: torch.nn.Module, drawn: Arguments) -> Outputs:
    args, kwargs = Arguments(drawn.frame, duplicate(drawn.tensors)).build()
    with torch.no_grad():
        return Outputs.of({"output": model(*args, **kwargs)})
