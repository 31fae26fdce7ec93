"""The same values, laid out otherwise in memory."""

from collections.abc import Callable

import torch
from torch import Tensor

from kernvet.runtime.parcels import raw_bytes, same_bytes

ROW_PADDING = 16  # elements: rows stay aligned, so that only their stride is new


def _ordered(tensor: Tensor, order: list[int]) -> Tensor:
    """`order` lists the axes as they lie in memory, outermost first."""
    return tensor.permute(order).contiguous().permute([order.index(axis) for axis in range(tensor.dim())])


def _swapped(tensor: Tensor, axis: int) -> Tensor:
    order = list(range(tensor.dim()))
    order[axis - 1], order[axis] = order[axis], order[axis - 1]
    return _ordered(tensor, order)


def _larger(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Filled with the tensor's own values in another order: those are valid wherever it is, even as indices."""
    larger, own = tensor.new_empty(shape), raw_bytes(tensor.flatten().clone()).view(-1, tensor.element_size()).flip(0)
    raw_bytes(larger).copy_(own.repeat(-(-larger.numel() // len(own)), 1)[: larger.numel()].flatten())
    return larger


def _sliced(tensor: Tensor) -> Tensor:
    return _larger(tensor, (*tensor.shape[:-1], tensor.shape[-1] + ROW_PADDING))[..., : tensor.shape[-1]].copy_(tensor)


def _strided(tensor: Tensor) -> Tensor:
    return _larger(tensor, (*tensor.shape[:-1], 2 * tensor.shape[-1]))[..., ::2].copy_(tensor)


def _offset(tensor: Tensor) -> Tensor:
    return _larger(tensor, (tensor.numel() + 1,))[1:].view(tensor.shape).copy_(tensor)


# For each form: its words, the fewest axes that it needs, and how it is made.
FORMS: dict[str, tuple[str, int, Callable[[Tensor], Tensor]]] = {
    "transposed": ("transposed in memory", 2, lambda tensor: _swapped(tensor, -1)),
    "sliced": ("sliced from longer rows", 2, _sliced),
    "channels-last": ("channels-last", 4, lambda tensor: _ordered(tensor, [0, *range(2, tensor.dim()), 1])),
    "strided": ("as every other element of a longer row", 1, _strided),
    "permuted": ("with two outer axes swapped in memory", 3, lambda tensor: _swapped(tensor, -2)),
    "offset": ("one element into a storage", 1, _offset),
    "contiguous": ("contiguous", 1, lambda tensor: tensor.clone(memory_format=torch.contiguous_format)),
}


def relaid(tensor: Tensor, form: str) -> Tensor | None:
    """None if the form changes nothing about this tensor."""
    _, least_axes, change = FORMS[form]
    if tensor.dim() < least_axes or tensor.numel() < 2:
        return None
    other = change(tensor.detach())
    return None if _walk(other) == _walk(tensor) else other.requires_grad_(tensor.requires_grad)


def _walk(tensor: Tensor) -> tuple[int, ...]:
    steps = (stride for stride, length in zip(tensor.stride(), tensor.shape, strict=True) if length > 1)
    return int(tensor.storage_offset()), *steps


def scattered(tensor: Tensor) -> Tensor:
    """Contiguous along no axis."""
    other = relaid(tensor, "transposed")
    other = relaid(tensor, "strided") if other is None else other
    return tensor if other is None else other


def expanded(tensor: Tensor, structure: Tensor) -> Tensor | None:
    """The first item along the outermost axis, repeated with a stride of 0.

    This one changes the values, so it is None unless all items have the same `structure`, as a batch of triangles has.
    """
    axis = next((axis for axis, length in enumerate(tensor.shape[:-1]) if length > 1), None)
    if axis is None or not all(tensor.stride()):
        return None
    other = tensor.detach().narrow(axis, 0, 1).clone().expand(tensor.shape)
    either = structure | structure.narrow(axis, 0, 1)
    if either.any() and not same_bytes(other[either], tensor.detach()[either]):
        return None
    return other.requires_grad_(tensor.requires_grad)
