"""Other lengths and indices for the same buffers. They stay within the range of the given ones."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from kernvet.oracle.cases import Cases
from kernvet.oracle.varying.uses import Use, Uses
from kernvet.oracle.varying.values import with_values
from kernvet.runtime.trees import Arguments

INTEGERS = (torch.int16, torch.int32, torch.int64)  # narrower ones are codes and masks

Change = Callable[[Tensor], Tensor]


def _are_offsets(values: Tensor) -> bool:
    return values.dim() == 1 and len(values) > 1 and int(values[0]) == 0 and bool((values.diff() >= 0).all())


def _halved(values: Tensor) -> Tensor:
    """Or nearly: distinct ones stay distinct, as slots to write must, and in order. 0 and sentinels are kept."""
    distinct, which = values.unique(return_inverse=True)
    ranks = torch.arange(len(distinct), device=values.device)
    halves = torch.where(distinct > 0, distinct - distinct // 2, distinct)
    return ((halves - ranks).cummax(0).values + ranks)[which].to(values.dtype)


def _lengths(values: Tensor) -> Tensor:
    """Offsets keep their total, and if they can their longest segment, which another argument may promise."""
    if not _are_offsets(values):
        return _halved(values)
    sizes = values.diff().roll(1)
    if len(sizes) > 1 and bool((sizes == sizes[0]).all()) and sizes[0] > 1:  # there is no other way to move them
        sizes[:2] += torch.tensor([-1, 1], dtype=sizes.dtype, device=sizes.device)
    return torch.cat([values[:1], sizes.cumsum(0).to(values.dtype)])


def _indices(values: Tensor) -> Tensor:
    """The same ones in other places, so that they stay in bounds and distinct."""
    if values.min() == values.max():
        return torch.where(values > 0, values // 2, values)
    moved = values.clone()
    moved[values >= 0] = values[values >= 0].roll(1)
    return moved


# For each kind of integer, its changes, best first. Sizes that must add up to a total can only trade places.
RULES: dict[str, tuple[Change, ...]] = {"lengths": (_lengths, _indices), "indices": (_indices,)}


class _Counts(Uses):
    """`lengths.max()` and `position + 1` are lengths too."""

    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        super().__init__(inputs, frozenset())
        self.counts: set[str] = set()

    def note(self, tensor: Tensor, kind: str) -> list[Use]:
        self.counts |= self._behind(tensor)[0] if kind == "count" else set()
        return super().note(tensor, kind)


def _watched(cases: Cases) -> _Counts:
    _, model, call = next(cases.own.runner.steps([cases.reference.draw(0)]))
    counts = _Counts({key: t for key, t in call.tensors.items() if t.dtype in INTEGERS and t.numel()})
    args, kwargs = call.build()
    if counts.uses:
        with torch.no_grad(), counts.watching():
            model(*args, **kwargs)
    return counts


def inputs(cases: Cases, name: str) -> list[str]:
    """The inputs that a rule changes. Indices that each draw makes anew need none."""
    first, watched = cases.values.first, _watched(cases)
    keys = [key for key, use in watched.uses.items() if use.kinds and (key in watched.counts) == (name == "lengths")]
    keys = [key for key in keys if not all(torch.equal(change(first[key]), first[key]) for change in RULES[name])]
    return keys if name == "lengths" else [key for key in keys if is_fixed(cases, key)]


def is_fixed(cases: Cases, key: str) -> bool:
    """Whether the problem's own draws leave it as it is."""
    first, others = cases.values.first[key], (cases.reference.draw(number).tensors.get(key) for number in (1, 2, 3))
    return all(other is None or other.shape != first.shape or torch.equal(other, first) for other in others)


def changed(call: Arguments, keys: list[str], change: Change) -> Arguments:
    return with_values(call, {key: change(call.tensors[key]) for key in keys})
