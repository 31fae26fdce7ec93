"""Values for a visit: a few items of the batch, which the whole batch repeats.

So the right answer for any item is that of one of the few, and whatever a sampled program writes can be judged.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from kernvet.contracts import close
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.codec import Garbled
from kernvet.core.protocol import PLACES, Blanks
from kernvet.core.result import Mismatch
from kernvet.numerics.formats import equal_or_nan
from kernvet.oracle.cases import Cases
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Unusable
from kernvet.oracle.whole import MIXED
from kernvet.tensors.trees import Arguments, Outputs

ITEMS = (7, 3)  # the first that can be afforded. Neither divides a power of two, and 7 does not divide 65,535
ROUNDINGS = 4
PERIOD_WORK = 2**23  # of the reference on those few, whose envelope then takes about a second


class Period:
    """`small` has a few items in the sizes of `names`, and `blanks` has `batch`.

    `trials` gives the problem with twice those few and one more, and then with the whole batch.
    """

    def __init__(
        self,
        small: Cases,
        trials: Callable[[], Iterator[Cases]],
        blanks: Blanks,
        names: Sequence[str],
        batch: int,
        items: int,
    ) -> None:
        self.items = items
        self._trials, self.blanks, self.names = trials, blanks, names
        reference = small.reference
        if reference.stateful or small.random or small.own.runner.effects[0] or reference.contracts is not None:
            raise Unusable("the reference keeps state, writes its inputs, is random or has contracts")
        self.small, self.batch, self.tensors = small, batch, reference.draw(0).tensors
        large = {name: (tuple(shape), tuple(stride)) for name, (_, shape, stride) in blanks.tensors.items()}
        self._repeated = {name for name, tensor in self.tensors.items() if large.get(name, [()])[0] != tensor.shape}
        wanted = {
            name: (self._shape(tensor, batch) if name in self._repeated else tensor.shape, tensor.stride())
            for name, tensor in self.tensors.items()
        }
        if wanted != large or not all(_is_dense(self.tensors[name]) for name in self._repeated):
            raise Unusable("the batch is not the first axis of dense inputs")

    def _shape(self, tensor: Tensor, batch: int) -> tuple[int, ...]:
        return (batch, *tensor.shape[1:]) if tensor.shape[:1] == (self.items,) else ()

    def judge(self, samples: Mapping[str, Tensor], kinds: Mapping[str, str], **rule: Any) -> Comparison:
        """Raises Unusable if no sample can be judged."""
        own = self.small.own.own
        names = [name for name in own.tensors if name in samples and kinds.get(name) == self._kind(own.tensors[name])]
        if not names:
            raise Unusable("no sampled output has the batch as its first axis")
        chosen = {name: _farthest(own.tensors[name], samples[name], samples.get(PLACES + name)) for name in names}
        actual = Outputs(own.tensors | {name: values for name, (values, _) in chosen.items()}, own.kinds)
        comparison = self.small.own.judge(actual, **rule)
        if comparison.standing is not Standing.OUTSIDE:
            return comparison
        trials = self._trials()
        if not (self._is_separable(next(trials), rule) and self._repeats(next(trials))):
            raise Unusable(MIXED)
        placed = (_placed(found, chosen[found.output][1]) for found in comparison.mismatches if found.output in chosen)
        return replace(comparison, mismatches=tuple(placed) or comparison.mismatches)

    def _kind(self, own: Tensor) -> str | None:
        shape = self._shape(own, self.batch)
        return close.kind(torch.empty(shape, dtype=own.dtype, device="meta")) if shape else None

    def _is_separable(self, trial: Cases, rule: dict[str, Any]) -> bool:
        items, own = torch.arange(2 * self.items + 1) % self.items, self.small.own.own
        tensors = {name: tensor[items] if name in self._repeated else tensor for name, tensor in self.tensors.items()}
        calls = [Arguments(trial.reference.draw(0).frame, tensors)]
        longer = Runner(trial.reference, calls, {}).outputs(nullcontext()).tensors
        self.small.reference.source.activate()
        if any(longer[name].shape != self._shape(tensor, 2 * self.items + 1) for name, tensor in own.tensors.items()):
            return False
        parts = (
            {name: tensor[start : start + self.items] for name, tensor in longer.items()} for start in (0, self.items)
        )
        return all(self.small.own.judge(Outputs(p, own.kinds), **rule).standing is Standing.INSIDE for p in parts)

    def _repeats(self, narrow: Cases) -> bool:
        """Whether the reference's result repeats as its inputs do, all through the batch."""
        items, drawn = torch.arange(self.batch) % self.items, narrow.reference.draw(0)
        tensors = {name: tensor[items] if name in self._repeated else tensor for name, tensor in drawn.tensors.items()}
        outputs = Runner(narrow.reference, [Arguments(drawn.frame, tensors)], {}).outputs(nullcontext()).tensors
        self.small.reference.source.activate()
        return all(tensor.shape[:1] == (self.batch,) and _is_near(tensor, tensor[items]) for tensor in outputs.values())


def _is_near(first: Tensor, second: Tensor) -> bool:
    """Equal items are rounded alike, but for those at the edge of a block."""
    if not first.is_floating_point():
        return torch.equal(first, second)
    slack = ROUNDINGS * torch.finfo(first.dtype).eps
    first, second = first.double(), second.double()
    return torch.allclose(first, second, slack, slack * float(second.nan_to_num(0, 0, 0).abs().mean()), equal_nan=True)


def _is_dense(tensor: Tensor) -> bool:
    return tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()


def _farthest(own: Tensor, values: Tensor, places: Tensor | None) -> tuple[Tensor, Tensor]:
    """The reference's own result, with the worst sample in each element that has any; and where each came from."""
    if places is None or (places.dtype, places.shape, values.dtype) != (torch.int64, (values.numel(),), own.dtype):
        raise Garbled
    flat, values, at = own.flatten(), values.flatten(), places % own.numel()
    wide = torch.complex128 if own.is_complex() else torch.float64
    ours, theirs = flat.to(wide)[at], values.to(wide)
    order = (theirs - ours).abs().nan_to_num(math.inf).masked_fill(equal_or_nan(ours, theirs), 0).argsort(stable=True)
    last = torch.full_like(flat, -1, dtype=torch.int64).scatter_reduce(0, at[order], torch.arange(len(at)), "amax")
    source, sampled = order[last], last >= 0
    result = torch.where(sampled, values[source], flat)
    return result.reshape(own.shape), torch.where(sampled, places[source], -1).reshape(own.shape)


def _placed(found: Mismatch, places: Tensor) -> Mismatch:
    """A count, a pattern or a map would be of the few items."""
    index = found.index and (int(places[found.index]) // places[0].numel(), *found.index[1:])
    message = "a program that was sampled wrote wrong values"
    return replace(found, index=index, message=message, look=None, pattern=None, map=(), map_axes="")
