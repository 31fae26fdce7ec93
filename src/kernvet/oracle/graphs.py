"""Calls that the worker replays from graphs. The reference runs them eagerly, and on the live rows alone."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor

from kernvet.contracts.close import kind
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.protocol import Capture, Invocation, Replays, Report
from kernvet.core.result import BadInput, Mismatch
from kernvet.numerics.formats import as_real
from kernvet.oracle.contracts import steps_of
from kernvet.oracle.reference import Reference
from kernvet.oracle.requests import Rule
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged
from kernvet.problems.steps import Step
from kernvet.tensors.transport import duplicate, padded
from kernvet.tensors.trees import Arguments, Outputs, leaves

Padding = dict[str, tuple[int, float]]  # by a tensor's name in its step: the bucket, and what padded slots hold
NEVER = (
    "no graph was replayed: a first call that changes Python's state stands as the warm-up, and none like it followed"
)
ONCE = "no graph was replayed a second time, so nothing could have gone stale in one"
UNPADDED = "{} grows with the batch along no axis of the bucket's size, so its live part is not known"
READS_FREED = "holds memory that the candidate freed after the capture, and a replay finds other values there"
WRITES_FREED = "writes to memory that the candidate freed after the capture, and that another tensor may have by now"
SAME = 0.02  # relative: padding moves the rounding of live rows by less


# Which tensors of a call are padded, to which bucket, and the smaller batches that test the padding.


def batched(reference: Reference, step: Step) -> list[tuple[Tensor, float]]:
    """The tensors that `pad=` names, each with the value of its padded slots. Raises BadInput."""
    arguments, where = reference.arguments_of(step), f"{reference.problem.path}: kv.Graph(pad=)"
    found = list[tuple[Tensor, float]]()
    for name, fill in ((name, fill) for name, fill in reference.graph.pad.items() if name in arguments):
        for tensor in (leaf for _, leaf in leaves(arguments[name], "") if isinstance(leaf, Tensor)):
            if not tensor.dim() or (found and len(tensor) != len(found[0][0])):
                raise BadInput(f"{where} names {name}, whose shape {list(tensor.shape)} does not start with the batch.")
            if not _holds(tensor, fill):
                raise BadInput(f"{where} gives {name} the value {fill}, which {tensor.dtype} cannot hold.")
            found.append((tensor, fill))
    return found


def _holds(tensor: Tensor, fill: float) -> bool:
    try:
        return bool(tensor.new_full((), fill).dtype.is_floating_point or tensor.new_full((), fill) == fill)
    except (RuntimeError, OverflowError):
        return False


def require_names(reference: Reference, steps: list[Step]) -> None:
    """A name may be missing from some of the methods."""
    taken = {name: None for step in steps for name in reference.arguments_of(step)}
    if steps and (unknown := [name for name in reference.graph.pad if name not in taken]):
        where = f"{reference.problem.path}: kv.Graph(pad=)"
        raise BadInput(f"{where} names {unknown[0]!r}, and the reference takes {', '.join(taken) or 'nothing'}.")


def padding(reference: Reference, step: Step) -> Padding:
    """A batch that no bucket holds is captured at its own size."""
    found = batched(reference, step)
    bucket = next((size for size in reference.graph.buckets if found and size >= len(found[0][0])), None)
    names = {id(tensor): name for name, tensor in Arguments.of(step.args, step.kwargs).tensors.items()}
    return {names[id(tensor)]: (bucket, fill) for tensor, fill in found if bucket}


def batches(reference: Reference, call: Arguments) -> list[int]:
    """The fullest and the emptiest batch of the largest bucket that can have padded slots, then one of the next below.

    Last comes the first bucket again, whose graph may have lost a buffer to the other's capture.
    """
    found = batch_of(reference, call)
    rows = len(found[0]) if found else 0
    spans = [(low + 1, size) for low, size in pairwise((0, *reference.graph.buckets)) if low + 1 < size and low < rows]
    if not spans:
        return []
    least, size = spans.pop()
    return [min(rows, size), least, *(low for low, _ in spans[-1:]), min(rows, size - 1)]


def first_rows(reference: Reference, call: Arguments, rows: int) -> Arguments:
    cut = {id(tensor) for tensor in batch_of(reference, call)}
    return replace(
        call, tensors=duplicate({n: t[:rows].clone() if id(t) in cut else t for n, t in call.tensors.items()})
    )


def batch_of(reference: Reference, call: Arguments) -> list[Tensor]:
    args, kwargs = call.build()
    return [tensor for tensor, _ in batched(reference, Step("forward", *args, **kwargs))]


class Captured(Runner):
    """Each call is captured at its own size."""

    pads = False

    def captured(self, step: int) -> list[tuple[int, Step]]:
        if self.reference.stepped:
            return [(n, one) for n, one in steps_of(self.calls[step]) if one.method in self.reference.graph.steps]
        args, kwargs = self.calls[step].build()
        return [(1, Step("forward", *args, **kwargs))]

    def paddings(self, step: int) -> list[tuple[int, Step, Padding]]:
        return [(n, one, padding(self.reference, one) if self.pads else {}) for n, one in self.captured(step)]

    def invocation(self, step: int, call: Arguments) -> Invocation:
        capture = Capture(step == 0, {str(number): found for number, _, found in self.paddings(step)})
        return replace(super().invocation(step, call), capture=capture)


class Bucketed(Captured):
    pads = True


class Interrupted(Captured):
    """One call is eager, as a prefill between two decodes is."""

    EAGER = 2  # the first call may have to stand as the warm-up, and the second is then captured

    def captured(self, step: int) -> list[tuple[int, Step]]:
        return [] if step == self.EAGER else super().captured(step)


class Replayed(Staged):
    def judge(self, actual: Outputs, reports: Sequence[Report], rule: Rule) -> Comparison:
        if name := self._with_padding(live := self._live(actual)):
            return Comparison(Standing.UNCLEAR, reason=UNPADDED.format(name))
        told, comparison = reports[-1].replays or Replays(0, "", ()), super().judge(live, reports, rule)
        if told.wrote_freed:
            return Comparison(Standing.OUTSIDE, math.inf, (Mismatch("the graph", WRITES_FREED),))
        if comparison.standing is Standing.OUTSIDE:
            found = (*comparison.mismatches, *[Mismatch("the graph", READS_FREED)] * told.holds_freed)
            return (
                Comparison(Standing.UNCLEAR, reason=told.doubt) if told.doubt else replace(comparison, mismatches=found)
            )
        if not told.most:
            return Comparison(Standing.UNCLEAR, reason=NEVER)
        return replace(comparison, notes=(*comparison.notes, *told.notes, *[ONCE][: told.most == 1]))

    def _live(self, actual: Outputs) -> Outputs:
        """Without the padded rows, and with the reference's values where padded slots may write."""
        if not (isinstance(self.runner, Bucketed) and (buckets := self.runner.reference.graph.buckets)):
            return actual
        live = {}
        for name, own in self.made.own.tensors.items():
            if (found := actual.tensors.get(name)) is None or actual.kinds[name] != kind(found):
                continue
            if _is_padded(found, own, buckets):
                live[name] = _corner(found, own)
            elif not name.startswith("output") and kind(found) == kind(own):
                live[name] = torch.where(self._written_by_padding(name, own).cpu(), own.cpu(), found)
        return actual | Outputs(live, {name: kind(tensor) for name, tensor in live.items()})

    def _with_padding(self, live: Outputs) -> str | None:
        """An output of another shape than the reference's, unless that too is given the padded batch."""
        shapes = {name: found.shape for name, found in live.tensors.items() if isinstance(self.runner, Bucketed)}
        odd = (name for name, own in self.made.own.tensors.items() if shapes.get(name, own.shape) != own.shape)
        return next((n for n in odd if getattr(self._on_padded_batches.get(n), "shape", None) == shapes[n]), None)

    def _written_by_padding(self, name: str, own: Tensor) -> Tensor:
        """As a cache's spare slot is. If the reference takes no padded batch, that could be anywhere."""
        other, buckets = self._on_padded_batches.get(name), self.runner.reference.graph.buckets
        other = _corner(other, own) if other is not None and _is_padded(other, own, buckets) else other
        if other is None or other.shape != own.shape:
            return torch.ones_like(own, dtype=torch.bool)
        same = torch.isclose(as_real(other), as_real(own), rtol=SAME * own.is_floating_point(), atol=0, equal_nan=True)
        return ~(same.all(-1) if own.is_complex() else same)

    @cached_property
    def _on_padded_batches(self) -> dict[str, Tensor]:
        runner = self.runner
        assert isinstance(runner, Captured)
        calls = [_padded(call, runner.paddings(step)) for step, call in enumerate(runner.calls)]
        try:
            return Runner(runner.reference, calls, runner.weights).outputs(nullcontext()).tensors
        except Exception:
            return {}


def _is_padded(tensor: Tensor, own: Tensor, buckets: Sequence[int]) -> bool:
    """The batch need not be an output's first axis: a log-sum-exp often has its heads first."""
    grown = [(size, live) for size, live in zip(tensor.shape, own.shape, strict=False) if size != live]
    return tensor.dim() == own.dim() and bool(grown) and all(live < size in buckets for size, live in grown)


def _corner(tensor: Tensor, own: Tensor) -> Tensor:
    return tensor[tuple(map(slice, own.shape))]


def _padded(call: Arguments, paddings: list[tuple[int, Step, Padding]]) -> Arguments:
    found = dict[int, Tensor]()
    for _, step, by_name in paddings:
        tensors = Arguments.of(step.args, step.kwargs).tensors
        found |= {id(tensors[name]): padded(tensors[name], *how) for name, how in by_name.items()}
    return replace(call, tensors={name: found.get(id(tensor), tensor) for name, tensor in call.tensors.items()})
