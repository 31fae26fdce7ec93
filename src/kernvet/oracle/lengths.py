"""Other lengths and indices for the same buffers. They stay within the range of the given ones."""

from collections.abc import Callable

import torch
from torch import Tensor

from kernvet.oracle.cases import Cases
from kernvet.oracle.values import with_values
from kernvet.runtime.trees import Arguments

INTEGERS = (torch.int16, torch.int32, torch.int64)  # narrower ones are codes and masks

Change = Callable[[Tensor], Tensor]


def _are_offsets(values: Tensor) -> bool:
    return values.dim() == 1 and len(values) > 1 and int(values[0]) == 0 and bool((values.diff() >= 0).all())


def _halved(values: Tensor) -> Tensor:
    """This keeps their order, and leaves 0 and sentinels alone."""
    return torch.where(values > 0, values - values // 2, values)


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


def inputs(cases: Cases, name: str) -> list[str]:
    """The inputs that a rule changes. Indices that each draw makes anew need none."""
    first, uses = cases.values.first, cases.values.watched.uses
    keys = [key for key, use in uses.items() if use.kinds and ("count" in use.kinds) == (name == "lengths")]
    keys = [key for key in keys if first[key].dtype in INTEGERS and first[key].numel()]
    keys = [key for key in keys if not torch.equal(RULES[name][0](first[key]), first[key])]
    return keys if name == "lengths" else [key for key in keys if is_fixed(cases, key)]


def is_fixed(cases: Cases, key: str) -> bool:
    """Whether the problem's own draws leave it as it is."""
    first, others = cases.values.first[key], (cases.reference.draw(number).tensors.get(key) for number in (1, 2, 3))
    return all(other is None or other.shape != first.shape or torch.equal(other, first) for other in others)


def changed(call: Arguments, keys: list[str], change: Change) -> Arguments:
    return with_values(call, {key: change(call.tensors[key]) for key in keys})
