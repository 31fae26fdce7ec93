"""Judges a model part by part, where the candidate has submodules under the reference's names.

The candidate is tapped at each. The reference then runs with the candidate's values in place of its own at every tap,
so that each stretch between two taps is judged on the very input that the candidate had, and no rounding builds up.

A submodule of the same name may do another job, as a convolution with its activation fused in does. Its tap is dropped
if a later one, which depends on it, is right without it.
"""

import math
import re
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from kernvet.contracts import close
from kernvet.contracts.compare import FIRST_RUNS, MARGINAL_SCORE, Attempt
from kernvet.contracts.comparison import WIDEST_BLUR, Comparison, Standing
from kernvet.core.case import FIRST
from kernvet.core.protocol import Invocation
from kernvet.core.result import Code
from kernvet.core.words import MOST_NAMED, listed
from kernvet.numerics.formats import finite_part
from kernvet.oracle.cases import Cases
from kernvet.oracle.expected import Made
from kernvet.oracle.requests import Rule
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged, Unusable
from kernvet.problems.parts import TAP, read_tap, submodules, tapped
from kernvet.tensors.trees import Arguments, Outputs

LEAST_PARTS = 4  # with fewer, a name says nothing that the mismatch does not
MOST_ROUNDS = 6  # each drops one kind of tap, and costs two envelopes
MATTERS = 4.0  # times what the reference's own rounding at a tap does to the exact output
BY_PARTS = (
    "only the problem's own inputs were judged part by part; the other cases have the whole model's wide envelope"
)

Taps = Mapping[str, Tensor]


class Forced(Runner):
    """One draw. Its outputs include the taps that are `seen`, or all of them."""

    def __init__(self, cases: Cases, call: Arguments, forced: Taps, seen: Collection[str] | None = None) -> None:
        super().__init__(cases.reference, [call], {})
        self._forced, self._seen = forced, seen

    def outputs(self, context: AbstractContextManager[object]) -> Outputs:
        ((_, model, inputs),) = self.steps(self.calls)
        args, kwargs = inputs.build()
        with torch.no_grad(), context, tapped(model, submodules(model), self._forced) as taps:
            returned = {"output": model(*args, **kwargs)}
            return Outputs.of({n: t for n, t in taps.items() if self._seen is None or n in self._seen} | returned)

    @property
    def optional(self) -> list[str]:
        return []

    @property
    def scratch(self) -> list[str]:
        return []


@dataclass(kw_only=True)
class Parts(Staged):
    cases: Cases
    draw: int

    @classmethod
    def of(cls, cases: Cases, draw: int) -> "Parts":
        reference = cases.reference
        if reference.stepped or reference.contracts is not None or cases.random or cases.grounds.doubt:
            raise Unusable("its outputs are not judged by an envelope alone")
        if reference.source.computed or len(submodules(reference.built.model)) < LEAST_PARTS:
            raise Unusable("it has too few submodules")
        made = Made(FIRST, Forced(cases, reference.draw(draw * cases.steps), {}), replace(cases.grounds, first=None))
        return cls(f"draw {draw + 1} of the problem's own inputs, part by part", made, cases=cases, draw=draw)

    def invocation(self, step: int) -> Invocation:
        call: Arguments = self.calls[step]
        return Invocation(call.frame, parts=list(submodules(self.runner.reference.built.model)))

    def judge(self, actual: Outputs, reports: object, rule: Rule) -> Comparison:
        own, device = self.made.own, self.runner.reference.device
        taps = [name for name in own.tensors if name.startswith(TAP) and actual.kinds.get(name) == own.kinds[name]]
        ends = {name: kind for name, kind in own.kinds.items() if not name.startswith(TAP)}
        if len(taps) < LEAST_PARTS or any(actual.kinds.get(name) != kind for name, kind in ends.items()):
            return Comparison(Standing.UNCLEAR, reason="the two have too few submodules in common")
        values = {name: actual.tensors[name].to(device) for name in own.tensors if name in taps or name in ends}
        found = Search(self.cases, self.calls[0], Outputs(values, actual.kinds), rule.precision).through(taps)
        return replace(found, allclose=self.cases.given(self.draw).allclose(actual) if self.cases.steps == 1 else None)


class Stretch:
    """One envelope: the candidate's values are `forced` at some taps, and judged at those `seen`."""

    def __init__(self, search: "Search", forced: list[str], seen: list[str]) -> None:
        cases, self.precision = search.cases, search.precision
        runner = Forced(cases, search.call, {name: search.actual.tensors[name] for name in forced}, seen)
        self.made = Made(FIRST, runner, replace(cases.grounds, first=None))
        own = self.made.own
        self.actual = Outputs({name: search.actual.tensors[name] for name in own.tensors}, own.kinds)

    @cached_property
    def attempt(self) -> Attempt:
        return Attempt(self.made.envelope(self.precision), self.actual.tensors, FIRST_RUNS)

    @property
    def failing(self) -> list[str]:
        return [name for name, share in self.attempt.shares.items() if share > MARGINAL_SCORE]

    def holds(self, name: str) -> bool:
        return self.attempt.shares[name] <= 1 and close.blur(self.attempt.bands[name], False) <= WIDEST_BLUR


class Search:
    def __init__(self, cases: Cases, call: Arguments, actual: Outputs, precision: str | None) -> None:
        self.cases, self.call, self.actual, self.precision = cases, call, actual, precision

    def through(self, taps: list[str]) -> Comparison:
        shared = taps
        for _ in range(MOST_ROUNDS):
            stretch = Stretch(self, taps, taps)
            if not (failing := [name for name in stretch.failing if name in taps]):
                return self._of_the_end(stretch, [read_tap(name)[1] for name in shared if name not in taps])
            before, after = taps[: (at := taps.index(first := failing[0]))], taps[at:]
            if (healed := self._healed(before, after)) is None:
                return self._of_a_part(stretch, before, first)
            dropped = {*after[:healed], *(name for name in failing if _kind(name) == _kind(first))}
            taps = [name for name in taps if name not in dropped]
        return Comparison(Standing.UNCLEAR, reason="too many of its submodules do another job than the reference's")

    def _healed(self, before: list[str], after: list[str]) -> int | None:
        """The place of the first later tap that depends on `after[0]`, and is right if the reference ignores that."""
        tensors = self.actual.tensors
        spoilt = Forced(self.cases, self.call, {after[0]: torch.full_like(tensors[after[0]], math.nan)}, after[1:])
        try:
            reached = [name for name, tensor in spoilt(nullcontext()).items() if tensor.float().isnan().any()]
        except (RuntimeError, IndexError, ValueError, AssertionError):
            return None
        stretch = Stretch(self, before, after)
        return next(((after.index(n) if n in after else len(after)) for n in reached if stretch.holds(n)), None)

    def _of_the_end(self, stretch: Stretch, dropped: list[str]) -> Comparison:
        """A tap that is a little out is no evidence: the candidate may carry more digits past it than it shows."""
        found = stretch.made.judge(stretch.actual, self.precision, None, False)
        if found.standing in (Standing.INSIDE, Standing.MARGINAL):
            widest = max(found.blur.values(), default=0.0)
            blur = {name: widest for name in found.blur if not name.startswith(TAP)}
            other = (
                f"it differs from the reference at {listed([*dict.fromkeys(dropped)], MOST_NAMED)}, and not further on"
            )
            gaps = ((Code.ENVELOPE, BY_PARTS),)
            return replace(found, blur=blur, mismatches=(), strays=(), notes=(other,) * bool(dropped), gaps=gaps)
        ends = tuple(each for each in found.mismatches if not each.output.startswith(TAP))
        part = "every submodule that the two share is right, and the fault comes after the last of them" * bool(ends)
        if found.standing is Standing.OUTSIDE and ends and found.score > MATTERS:
            return replace(found, mismatches=ends, part=part)
        return Comparison(Standing.UNCLEAR, reason="part by part, it is a little further off than rounding explains")

    def _of_a_part(self, stretch: Stretch, before: list[str], tap: str) -> Comparison:
        """It is evidence only if all else is right from there on, and the output shows it."""
        side, name = read_tap(tap)
        place = f"the submodule {name}" if side == "out" else f"the code that leads to the submodule {name}"
        part = f"the first part that goes wrong, on an input that is right, is {place}"
        if stretch.failing != [tap] or not self._matters(before, tap, stretch.made.own.tensors[tap]):
            return Comparison(
                Standing.UNCLEAR, reason=f"{part}, unless that does another job than the reference's", part=part
            )
        found = replace(stretch.attempt._mismatch(tap, True), output=f"the {side}put of {name}")
        return Comparison(Standing.OUTSIDE, stretch.attempt.shares[tap], (found,), part=part)

    def _matters(self, before: list[str], tap: str, own: Tensor) -> bool:
        forced = {name: self.actual.tensors[name] for name in before}
        ways = (forced, forced | {tap: self.actual.tensors[tap]}, forced | {tap: own})
        exact, theirs, ours = (
            Made(FIRST, Forced(self.cases, self.call, way, ()), self.cases.grounds).truth.exact for way in ways
        )
        return any(
            not (theirs[name] - value).norm() <= MATTERS * finite_part(ours[name] - value).norm()
            for name, value in exact.items()
            if value.isfinite().all()
        )


def _kind(tap: str) -> str:
    """The same in every layer."""
    return re.sub(r"\.\d+", "", tap)
