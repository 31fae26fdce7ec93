"""A case's calls on a random reference: under other seeds, with chosen draws, and with its inputs rounded otherwise."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from kernvet.core.protocol import with_seeds
from kernvet.numerics.draws import Draws, Quantiles, Source
from kernvet.numerics.formats import is_discrete
from kernvet.oracle.inputs.floats import is_whole
from kernvet.oracle.inputs.values import with_values
from kernvet.oracle.runner import Runner
from kernvet.tensors.state import derive
from kernvet.tensors.transport import same_bytes
from kernvet.tensors.trees import Arguments, Outputs

FIRST_RUNS = 16  # which show what is random
LEAST_NUDGE = 2.0**-20  # of a float32 input: about what a short sum loses
RUN_WORK, WORK_A_SECOND = 1e5, 5e8  # in elements: a run's own overhead; about what a core does
WIDE_INTEGERS = (torch.int32, torch.int64, torch.uint32, torch.uint64)
TRIED_SEEDS = 8  # under which an argument must change nothing, to count as ignored


def same(first: Outputs, second: Outputs) -> bool:
    return first.kinds == second.kinds and all(same_bytes(t, second.tensors[n]) for n, t in first.tensors.items())


def at_one(quantile: float) -> Quantiles:
    return lambda start, count: torch.full((count,), quantile, dtype=torch.float64, device="cpu")


class Runs:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.draws = runner, Draws()
        self.own = runner.variant(runner.calls, runner.seed, lambda: self.draws).outputs(nullcontext())

    def under(
        self,
        seed: int | None = None,
        quantiles: Quantiles | None = None,
        calls: list[Arguments] | None = None,
        ties: int = 0,
    ) -> Runner:
        """Without a `seed`, it has the case's own."""
        calls = calls or self.runner.calls
        if seed is not None and self.seeds:
            calls = [
                Arguments(with_seeds(c.frame, self.seeds, derive(seed, at)), c.tensors) for at, c in enumerate(calls)
            ]
        drawing = (lambda: Draws(quantiles, ties)) if quantiles or ties else nullcontext
        return self.runner.variant(calls, self.runner.seed if seed is None else derive("other", seed), drawing)

    @cached_property
    def others(self) -> list[Outputs]:
        return [self.under(seed).outputs(nullcontext()) for seed in range(FIRST_RUNS)]

    @cached_property
    def sources(self) -> dict[str, Source]:
        """Draws that torch does not show, as NumPy's, may be behind any output."""
        found = {name: self.draws.source(tensor) for name, tensor in self.own.tensors.items()}
        fixed = [name for name, source in found.items() if not source]
        unseen = any(not same_bytes(self.own.tensors[name], run.tensors[name]) for run in self.others for name in fixed)
        return dict.fromkeys(found, Source.OTHER) if unseen or not self.draws.seeds else found

    @property
    def may_differ(self) -> bool:
        """Whether another seed might give other outputs, where the first have not: few elements, or a likely value."""
        sources, other = {self.draws.source(tensor) for tensor in self.own.tensors.values()} - {Source.NONE}, Draws()
        seeded = self.under(0)
        seeded.variant(seeded.calls, seeded.seed, lambda: other).outputs(nullcontext())
        if not sources or other.seeds == self.draws.seeds:  # it seeds itself with a constant
            return False
        if Source.OTHER in sources or self.draws.uniform:
            return True
        return not all(same(self.under(quantiles=at_one(end)).outputs(nullcontext()), self.own) for end in (0.0, 1.0))

    @property
    def seconds(self) -> float:
        """Of one run, counted."""
        return (self.draws.work + RUN_WORK) / WORK_A_SECOND

    # The arguments that may be a seed

    @cached_property
    def _arguments(self) -> dict[str, tuple[str, Any]]:
        """By its place, as `with_seeds` spells one, the name and the value of each."""
        (args, kwargs), names = self.runner.calls[0].build(), list(self.runner.reference.arguments)
        names = names if len(names) >= len(args) else [f"input {at}" for at in range(len(args))]
        return {str(at): (names[at], value) for at, value in enumerate(args)} | {k: (k, v) for k, v in kwargs.items()}

    @cached_property
    def seeds(self) -> Sequence[str]:
        """Generators, and integers that seed one or are named so. They get another value in each call of a sample."""
        return [place for place in self._arguments if self._is_a_seed(place)]

    def _is_a_seed(self, place: str) -> bool:
        name, value = self._arguments[place]
        if not (type(value) is int or (isinstance(value, Tensor) and value.dtype in WIDE_INTEGERS)):
            return isinstance(value, torch.Generator)
        if "seed" in name.lower():
            return True
        if (isinstance(value, Tensor) and value.numel() != 1) or int(value) not in self.draws.seeds:
            return False
        call, draws = self.runner.calls[0], Draws()
        with suppress(Exception):  # the reference does not take the next number
            changed = replace(call, frame=with_seeds(call.frame, [place], None))
            self.runner.variant([changed], self.runner.seed, lambda: draws).outputs(nullcontext())
        return int(value) + 1 in draws.seeds

    @cached_property
    def may_repeat(self) -> str:
        """Why a candidate's calls may rightly be alike, if so."""
        reference = self.runner.reference
        if reference.stateful:
            return "a model that keeps state is built anew for each call of a sample"
        if seeded := [name for name in signature(type(reference.built.model).__init__).parameters if "seed" in name]:
            return f"it may take its seed from the init argument {seeded[0]}"
        ignored = (name for at, (name, _) in self._arguments.items() if at not in self.seeds and self._ignores(at))
        told = "it may take its randomness from {}, which the reference ignores. If that is a seed, name it `seed`"
        return next(map(told.format, ignored), "")

    def _ignores(self, place: str) -> bool:
        if not isinstance(value := self._arguments[place][1], Tensor | int) or isinstance(value, bool):
            return False
        call = self.runner.calls[0]
        with suppress(Exception):  # the reference does not take the other value
            for seed in range(TRIED_SEEDS):
                usual = self.under(seed)
                changed = replace(call, frame=with_seeds(usual.calls[0].frame, [place], None))
                if not same(usual.variant([changed], usual.seed).outputs(nullcontext()), self.others[seed]):
                    return False
            return True
        return False


def nudged(runner: Runner, number: int, eps: float = 0.0, zero: float = 0.0) -> list[Arguments]:
    """Each float input is up to two last places nearer to zero. Two numbers in a row go opposite ways.

    Zeros take as many steps of `zero`.
    """
    generator = torch.Generator().manual_seed(derive(runner.reference.problem.seed, "nudge", number // 2))

    def moved(tensor: Tensor) -> Tensor:
        steps = torch.randint(3, tensor.shape, generator=generator, device="cpu")
        steps = (2 - steps if number % 2 else steps).double()
        nearer = tensor * (1 - steps * max(eps, LEAST_NUDGE, torch.finfo(tensor.dtype).eps))
        return (nearer.where(tensor != 0, steps * zero) if zero else nearer).to(tensor.dtype)

    return [
        with_values(call, {key: moved(t.detach()) for key, t in call.tensors.items() if _is_measured(t.detach())})
        for call in runner.calls
    ]


def _is_measured(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and not is_discrete(tensor.dtype) and not is_whole(tensor)
