"""Ops that rank scores and return indices: topk, sort, argmax and their kind."""

from dataclasses import dataclass

import torch
from torch import Tensor

from kernvet.numerics.ops import Op

# A picked index is tagged with its pick's number times this, plus its slot. Constants that `where` adds are less.
TAG_STRIDE = 2**40
COMPUTED = 2**61  # added to the tag of an integer that was computed from a picked index


@dataclass
class Pick:
    """One ranking, with the ranked axis last and the others flattened into rows."""

    scores: Tensor  # rows x candidates
    indices: Tensor  # rows x chosen
    edge: int | None  # the number of the scores' edge; None for integer scores
    axis: int | None
    stable: bool  # the reference asked for equal scores in a set order
    unordered: bool  # the reference asked for its picks in no order


def axis_of(op: Op) -> int | None:
    return op["dim"] if op["self"].dim() else None


def as_rows(tensor: Tensor, axis: int | None) -> Tensor:
    if axis is None or not tensor.numel():
        return tensor.reshape(1, -1)
    return tensor.movedim(axis, -1).reshape(-1, tensor.shape[axis])


def from_rows(rows: Tensor, op: Op, like: Tensor) -> Tensor:
    """Lay out rows x chosen as the op's result."""
    axis = axis_of(op)
    if axis is None or not rows.numel():
        return rows.reshape(like.shape)
    return rows.reshape(*op["self"].movedim(axis, -1).shape[:-1], -1).movedim(-1, axis).reshape(like.shape)


def record(op: Op, indices: Tensor, edge: int | None) -> Pick:
    axis = axis_of(op)
    if axis is not None and indices.dim() < op["self"].dim():
        indices = indices.unsqueeze(axis)
    scores = as_rows(op["self"], axis).clone()
    return Pick(scores, as_rows(indices, axis).clone(), edge, axis, bool(op["stable"]), op["sorted"] is False)


def steered(op: Op, results: list[Tensor], rows: Tensor) -> list[Tensor]:
    """The op's results, had it chosen the indices in `rows`."""
    values = as_rows(op["self"], axis_of(op)).gather(1, rows)
    return [from_rows(part, op, results[-1]) for part in (values, rows)][-len(results) :]


def tags(number: int, pick: Pick, op: Op, indices: Tensor) -> Tensor:
    slots = torch.arange(pick.indices.numel(), device=indices.device).view_as(pick.indices)
    return from_rows(slots + (number + 1) * TAG_STRIDE, op, indices)
