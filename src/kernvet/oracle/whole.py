"""A problem at its given size, where that is too large for the other probes.

Every element is compared with the reference's own result. The chunks of the batch that differ most then get envelopes
of their own, from the same problem with a smaller batch. On a GPU, a problem that has no such chunks gets one envelope
if that fits, and is otherwise left to `nearness.py`.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import OutOfMemoryError, Tensor

from kernvet.contracts import close
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.case import VARIED, Case
from kernvet.core.result import Mismatch
from kernvet.numerics.formats import equal_or_nan, is_inexact
from kernvet.oracle import nearness
from kernvet.oracle.cases import Cases
from kernvet.oracle.expected import Made, Unfit
from kernvet.oracle.inputs.floats import Freedom
from kernvet.oracle.requests import Rule
from kernvet.oracle.runner import Runner
from kernvet.oracle.sizes.reduction import Budget, Sizes
from kernvet.oracle.staged import Unusable
from kernvet.problems.drawing import Drawn, draw_on, varied
from kernvet.problems.model import Built, left_behind, ready
from kernvet.problems.pair import Problem
from kernvet.tensors.samples import sampled
from kernvet.tensors.transport import moved
from kernvet.tensors.trees import Arguments, Outputs

CASE = Case("given", "0")  # a chunk is of the problem's own inputs, and gets no leeway
SIGNED = Case("values", "signed")
MOST_CHUNKS = 8  # where one chunk's being right says nothing of another's
MIXED = "the reference mixes the items of its batch, so it cannot be judged in chunks"
UNRANKED = "its outputs differ from the reference's in many chunks, and are of a kind that has no nearer and farther"


@dataclass(frozen=True)
class Answered:
    """One draw, and the reference's own result."""

    number: int
    drawn: Drawn
    own: Outputs

    @property
    def case(self) -> Case:
        """Whose leeway it gets."""
        return SIGNED if str(self.number) == VARIED.name else CASE


class Whole:
    """`cases_at` gives the cases of the same problem at other sizes."""

    def __init__(self, problem: Problem, budget: Budget, cases_at: Callable[[Sizes], Cases]) -> None:
        self.problem, self.budget, self.cases_at, self.chunk = problem, budget, cases_at, budget.chunk()
        self.pattern = pattern = cases_at(self.chunk if budget.on_host else budget.sizes())
        reference = pattern.reference
        if pattern.random or (reference.stateful and budget.on_host):
            raise Unusable("the reference is random" if pattern.random else "the reference keeps state")
        runner = _first(pattern).runner
        self.written = runner.effects[0]
        self.effects = {name: output for name, output in self.written.items() if output not in runner.scratch}
        self.source, self.device = reference.opener(problem), reference.device
        self.built = Built(self.source.constructor(problem.seed), is_reference=True)
        self.weights = [tensor.clone() if reference.stateful else tensor for tensor in self.built.tensors]
        self._model = None if reference.stateful else ready(self.built.model, problem.mode, self.device)
        self._kept: Answered | None = None

    def answered(self, number: int) -> Answered:
        """The host keeps the last. A GPU makes it again in no time, and the workers need its memory."""
        if self._kept and self._kept.number == number:
            return self._kept
        self._kept, drawn = None, self.draw(number)
        model = ready(self.built.again({}), self.problem.mode, self.device) if self._model is None else self._model
        given = drawn.arguments
        inputs = given.on(self.device) if self.written else Arguments(given.frame, moved(given.tensors, self.device))
        returned = {"output": inputs.call(model)} | left_behind(model, {}, inputs.tensors, self.effects)
        answered = Answered(number, drawn, Outputs.of(returned, copy=False))
        self._kept = answered if self.budget.on_host else None
        return answered

    def draw(self, number: int) -> Drawn:
        if self._kept and self._kept.number == number:
            return self._kept.drawn
        keys = self.varied(number)
        self.source.activate()
        return draw_on(self.device, self.source, number, keys)

    def varied(self, number: int) -> list[str]:
        """Raises Unusable if that draw is to have other values, and the reference is not at ease with them."""
        return self._variation[0] if str(number) == VARIED.name else []

    @cached_property
    def _variation(self) -> tuple[list[str], Made]:
        cases, first = self.pattern, self.pattern.reference.draw(0)
        storages = [tensor.untyped_storage() for tensor in first.tensors.values()]
        origins, free = cases.reference.origins, (k for k, f in cases.values.freedoms.items() if f is Freedom.ANY)
        plain = (key for key in free if origins[key].elementwise and not origins[key].masked)
        keys = [
            k
            for k in plain
            if first.tensors[k].is_contiguous() and storages.count(first.tensors[k].untyped_storage()) == 1
        ]
        options = [("", Runner(cases.reference, [varied(first, keys)], {}))] if keys else []
        return keys, cases.vetted(SIGNED, options).made

    @cached_property
    def traffic(self) -> tuple[int, int]:
        """The bytes that a call reads and writes, and those of its output that change from draw to draw."""
        (touched, sizes, first), (_, _, second) = map(self._glimpse, (0, 1))
        alike = [name for name in first if name in second and first[name].shape == second[name].shape]
        shares = {name: float((first[name] != second[name]).float().mean()) for name in alike if first[name].numel()}
        return touched, int(sum(share * sizes[name] for name, share in shares.items()))

    def _glimpse(self, number: int) -> tuple[int, dict[str, int], dict[str, Tensor]]:
        answered = self.answered(number)
        own = answered.own.tensors
        held = (*answered.drawn.arguments.tensors.values(), *self.weights, *own.values())
        sizes = {name: tensor.nbytes for name, tensor in own.items()}
        return sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in held), sizes, sampled(own, 0)

    def judge(self, answered: Answered, actual: Outputs, changed: Sequence[str], rule: Rule) -> Comparison:
        """`changed` are the inputs that the call wrote."""
        if found := close.mismatches(answered.own.kinds, actual.kinds):
            return Comparison(Standing.OUTSIDE, math.inf, tuple(found))
        names = self.pattern.reference.input_names
        if spoilt := [f"input {names.get(key, key)}" for key in changed if key not in self.written]:
            found = [Mismatch(name, "was overwritten; the reference leaves it alone") for name in spoilt]
            return Comparison(Standing.OUTSIDE, math.inf, tuple(found), probe="memory")
        if self.budget.on_host:
            return Chunks(self, answered, actual, rule).judge()
        for way in (self._in_chunks, self._at_once):
            with suppress(OutOfMemoryError):
                if comparison := way(answered, actual, rule):
                    return comparison
        return self._by_nearness(answered, actual.tensors, rule)

    def _in_chunks(self, answered: Answered, actual: Outputs, rule: Rule) -> Comparison | None:
        comparison = Chunks(self, answered, actual, rule).judge() if self.chunk and self.budget.sizes() else None
        return None if comparison and comparison.reason in (MIXED, UNRANKED) else comparison

    def _at_once(self, answered: Answered, actual: Outputs, rule: Rule) -> Comparison | None:
        if not self.budget.affords({}):
            return None
        if _same(answered.own.tensors, actual.tensors):
            return Comparison(Standing.INSIDE)
        return _judged(_made(self.cases_at({}), answered.drawn.arguments, answered.case), actual, rule)

    def _by_nearness(self, answered: Answered, actual: Mapping[str, Tensor], rule: Rule) -> Comparison:
        own = answered.own.tensors
        if self.pattern.reference.contracts is not None or rule.tolerances:
            return Comparison(Standing.INSIDE) if _same(own, actual) else Comparison(Standing.UNCLEAR, reason=MIXED)
        envelope = (self._variation[1] if answered.case is SIGNED else _first(self.pattern)).envelope(rule.precision)
        return nearness.judge(own, actual, envelope, self.budget.reduction.full.longest)


def _first(cases: Cases) -> Made:
    """One call, from the first state."""
    return _made(cases, cases.reference.draw(0)) if cases.steps > 1 else cases.own


def _made(cases: Cases, call: Arguments, case: Case = CASE) -> Made:
    cases.reference.source.activate()
    return Made(case, Runner(cases.reference, [call], {}), replace(cases.grounds, first=None))


def _judged(made: Made, actual: Outputs, rule: Rule) -> Comparison:
    return made.judge(actual, rule.precision, rule.tolerances, rule.diagnose)


def _same(own: Mapping[str, Tensor], actual: Mapping[str, Tensor]) -> bool:
    return all(torch.equal(tensor, actual[name].to(tensor.device)) for name, tensor in own.items())


class Chunks:
    """One result, judged in chunks of its batch."""

    def __init__(self, whole: Whole, answered: Answered, actual: Outputs, rule: Rule) -> None:
        self.whole, self.drawn, self.own = whole, answered.drawn.arguments, answered.own
        self.case = answered.case
        ((name, self.rows),) = whole.chunk.items()
        self.batch, self.actual, self.rule = whole.budget.reduction.given[name], actual, rule

    @cached_property
    def small(self) -> Cases:
        return self.whole.cases_at(self.whole.chunk)

    def judge(self) -> Comparison:
        mixed = Comparison(Standing.UNCLEAR, reason=MIXED)
        if any(tensor.shape[:1] != (self.batch,) for tensor in self.own.tensors.values()):
            return Comparison(Standing.INSIDE) if _same(self.own.tensors, self.actual.tensors) else mixed
        if not (gaps := {start: gap for start in self._starts() if any(gap := self._gaps(start))}):
            return Comparison(Standing.INSIDE)
        if not self._fits(self.own.tensors, _first(self.small).own.tensors):
            return mixed
        ranked = self.small.reference.contracts is None and all(map(is_inexact, self.own.tensors.values()))
        worst = [max(gaps, key=lambda start: gaps[start][kind]) for kind in (0, 1)]
        chosen, score = list(dict.fromkeys([*worst, *([] if ranked else gaps)])), 0.0
        for start in chosen[:MOST_CHUNKS]:
            comparison = self._chunk(start)
            if comparison.standing in (Standing.OUTSIDE, Standing.UNCLEAR):
                return comparison
            score = max(score, comparison.score)
        return (
            Comparison(Standing.UNCLEAR, reason=UNRANKED)
            if chosen[MOST_CHUNKS:]
            else Comparison(Standing.INSIDE, score)
        )

    def _starts(self) -> Iterator[int]:
        """The last chunk overlaps the one before it."""
        return (min(start, self.batch - self.rows) for start in range(0, self.batch, self.rows))

    def _fits(self, whole: Mapping[str, Tensor], small: Mapping[str, Tensor]) -> bool:
        """Whether each output has the batch as its first axis."""
        wanted = {name: (self.batch, *t.shape[1:]) for name, t in small.items() if t.shape[:1] == (self.rows,)}
        return all(wanted.get(name) == tensor.shape for name, tensor in whole.items())

    def _part(self, tensors: Mapping[str, Tensor], start: int) -> dict[str, Tensor]:
        return {name: tensor[start : start + self.rows] for name, tensor in tensors.items()}

    def _gaps(self, start: int) -> tuple[float, float]:
        own, theirs = self._part(self.own.tensors, start), self._part(self.actual.tensors, start)
        found = [_gaps(own[name], theirs[name].to(own[name].device)) for name in own]
        return max(gap for gap, _ in found), max(gap for _, gap in found)

    def _chunk(self, start: int) -> Comparison:
        small, first = self.small, self.small.reference.draw(0)
        cut = {n: t for n, t in self.drawn.tensors.items() if n in first.tensors and t.shape != first.tensors[n].shape}
        tensors = self.drawn.tensors | {name: part.clone() for name, part in self._part(cut, start).items()}
        frame = first.frame if small.reference.traits.fitted else self.drawn.frame
        made = _made(small, Arguments(frame, tensors), self.case)

        def judged(outputs: Outputs) -> Comparison:
            kinds = outputs.kinds | {n: close.kind(t) for n, t in self._part(outputs.tensors, start).items()}
            return _judged(made, Outputs(self._part(outputs.tensors, start), kinds), self.rule)

        try:
            separable = judged(self.own).standing is Standing.INSIDE
        except OutOfMemoryError:
            raise
        except (Unfit, RuntimeError, IndexError, ValueError):  # its frame holds the batch, say
            separable = False
        if not separable:
            return Comparison(Standing.UNCLEAR, reason=MIXED)
        comparison = judged(self.actual)
        return replace(comparison, mismatches=tuple(self._placed(found, start) for found in comparison.mismatches))

    def _placed(self, found: Mismatch, start: int) -> Mismatch:
        """A pattern or a map would count from the chunk's first item."""
        index = found.index and (found.index[0] + start, *found.index[1:])
        message = f"in items {start:,} to {start + self.rows - 1:,}, {found.message}"
        return replace(found, index=index, message=message, pattern=None, map=(), map_axes="")


def _gaps(own: Tensor, actual: Tensor) -> tuple[float, float]:
    """The largest error beside its item's size, and beside its own element: either may hide behind the other."""
    if torch.equal(own, actual):
        return 0.0, 0.0
    wide = torch.promote_types(own.dtype, torch.float32) if own.itemsize > 1 and is_inexact(own) else torch.float64
    own, actual = (tensor.to(wide).reshape(len(tensor), -1) for tensor in (own, actual))
    size, error = own.abs(), (actual - own).abs()
    if not math.isfinite(error.sum()):
        error = error.nan_to_num(math.inf, math.inf).masked_fill(equal_or_nan(own, actual), 0)
        size = size.nan_to_num(0, 0)
    size.clamp_(min=torch.finfo(size.dtype).tiny)
    return float((error.amax(1) / size.mean(1)).max()), float(error.div_(size).max())
