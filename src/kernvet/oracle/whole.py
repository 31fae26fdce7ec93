"""A problem that was reduced, once at its given size: too large for one envelope, so it is judged in chunks.

Every element is compared with the reference's own result. The chunks of the batch that differ most then get envelopes
of their own, from the same problem with a smaller batch.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kernvet.contracts import close
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.case import Case
from kernvet.core.result import Mismatch
from kernvet.numerics.formats import equal_or_nan, is_inexact
from kernvet.oracle.cases import Cases
from kernvet.oracle.expected import Made, Unfit
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Unusable
from kernvet.problems.model import left_behind, ready
from kernvet.problems.pair import Problem
from kernvet.tensors.state import derive
from kernvet.tensors.trees import Arguments, Outputs

CASE = Case("given", "0")  # a chunk is of the problem's own inputs, and gets no leeway
MOST_CHUNKS = 8  # where one chunk's being right says nothing of another's
MIXED = "the reference mixes the items of its batch, so it cannot be judged in chunks"
UNRANKED = "its outputs differ from the reference's in many chunks, and are of a kind that has no nearer and farther"


class Whole:
    """`small` has the cases of the same problem with a batch of `rows`, where the given one is `batch`."""

    def __init__(self, problem: Problem, small: Cases, rows: int, batch: int) -> None:
        if small.reference.stateful or small.random:
            raise Unusable("the reference keeps state or is random")
        self.small, self.rows, self.batch, runner = small, rows, batch, small.own.runner
        self.effects = {name: output for name, output in runner.effects[0].items() if output not in runner.scratch}
        source, device = small.reference.opener(problem), small.reference.device
        self.drawn = Arguments.of(*source.inputs(derive(problem.seed, "inputs", 0)))
        model = ready(source.constructor(problem.seed)(), problem.mode, device)
        there = all(tensor.device == torch.device(device) for tensor in self.drawn.tensors.values())
        inputs = self.drawn if there and not runner.effects[0] else self.drawn.on(device)
        returned = {"output": inputs.call(model)}
        self.own = Outputs.of(returned | left_behind(model, {}, inputs.tensors, self.effects), copy=False)
        small.reference.source.activate()

    def judge(self, actual: Outputs, **rule: Any) -> Comparison:
        if found := close.mismatches(self.own.kinds, actual.kinds):
            return Comparison(Standing.OUTSIDE, math.inf, tuple(found))
        if not self._fits(self.own.tensors, self.small.own.own.tensors):
            same = all(torch.equal(own, actual.tensors[name].to(own.device)) for name, own in self.own.tensors.items())
            return Comparison(Standing.INSIDE) if same else Comparison(Standing.UNCLEAR, reason=MIXED)
        gaps = {start: gap for start in self._starts() if any(gap := self._gaps(actual, start))}
        ranked = self.small.reference.contracts is None and all(map(is_inexact, self.own.tensors.values()))
        worst = [max(gaps, key=lambda start: gaps[start][kind]) for kind in (0, 1)] if gaps else []
        chosen, score = list(dict.fromkeys([*worst, *([] if ranked else gaps)])), 0.0
        for start in chosen[:MOST_CHUNKS]:
            comparison = self._chunk(actual, start, rule)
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

    def _gaps(self, actual: Outputs, start: int) -> tuple[float, float]:
        own, theirs = self._part(self.own.tensors, start), self._part(actual.tensors, start)
        found = [_gaps(own[name], theirs[name].to(own[name].device)) for name in own]
        return max(gap for gap, _ in found), max(gap for _, gap in found)

    def _chunk(self, actual: Outputs, start: int, rule: dict[str, Any]) -> Comparison:
        small, first = self.small, self.small.reference.draw(0)
        cut = {n: t for n, t in self.drawn.tensors.items() if n in first.tensors and t.shape != first.tensors[n].shape}
        tensors = self.drawn.tensors | {name: part.clone() for name, part in self._part(cut, start).items()}
        frame = first.frame if small.reference.traits.fitted else self.drawn.frame
        made = Made(
            CASE,
            Runner(small.reference, [Arguments(frame, tensors)], {}),
            replace(small.grounds, first=None),
        )

        def judged(outputs: Outputs) -> Comparison:
            kinds = outputs.kinds | {n: close.kind(t) for n, t in self._part(outputs.tensors, start).items()}
            return made.judge(Outputs(self._part(outputs.tensors, start), kinds), **rule)

        try:
            separable = judged(self.own).standing is Standing.INSIDE
        except (Unfit, RuntimeError, IndexError, ValueError):  # its frame holds the batch, say
            separable = False
        if not separable:
            return Comparison(Standing.UNCLEAR, reason=MIXED)
        comparison = judged(actual)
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
