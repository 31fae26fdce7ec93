"""Right values in the wrong places: two axes swapped, or everything shifted."""

from collections.abc import Iterator
from itertools import combinations, product

import torch
from torch import Tensor

from kernvet.contracts.looks.evidence import Evidence, Look, axis_name, shares, spaced, unravelled

WITNESSES = 64  # wrong elements on which each guess is tried before the whole output
FARTHEST = 1024  # the longest shift that is looked for: a large tile


def moved(evidence: Evidence) -> Look | None:
    if evidence.count < 2 or not evidence.raw.dim():
        return None
    places = spaced(evidence.wrong.flatten().nonzero()[:, 0], WITNESSES)
    witnesses = unravelled(places, evidence.wrong.shape)
    return _transposed(evidence, witnesses) or _shifted(evidence, witnesses)


def _transposed(evidence: Evidence, witnesses: tuple[Tensor, ...]) -> Look | None:
    values, right, limit = evidence.values.contiguous(), evidence.right, evidence.limit
    for order, sentence in _orders(evidence.raw.shape):
        order += range(len(order), values.dim())
        undone = values.view([values.shape[axis] for axis in order]).permute([*map(order.index, range(len(order)))])
        likely = shares(undone[witnesses], right[witnesses], limit[witnesses]).abs().max() <= 1
        if likely and evidence.explained(shares(undone, right, limit), 0):
            return Look("transposed", f"the candidate gives the right values, {sentence}")
    return None


def _orders(shape: torch.Size) -> Iterator[tuple[list[int], str]]:
    axes = range(len(shape))
    for first, second in combinations([axis for axis in axes if shape[axis] > 1], 2):
        order = [{first: second, second: first}.get(axis, axis) for axis in axes]
        how = "with" if shape[first] == shape[second] else "in the order that they have with"
        yield order, f"{how} axes {first} and {second} transposed"
    if len(shape) > 3:
        yield [0, *axes[2:], 1], "in channels-last order"


def _shifted(evidence: Evidence, witnesses: tuple[Tensor, ...]) -> Look | None:
    """Only the elements whose source is inside the output can be checked, and they must be at least half of it."""
    axes = evidence.raw.dim()
    for shift in _shifts(evidence, witnesses):
        here = tuple(slice(max(0, -by), -by if by > 0 else None) for by in shift)
        source = tuple(slice(max(0, by), by if by < 0 else None) for by in shift)
        part = evidence.cropped(here)
        if part.explained(shares(part.values, evidence.right[source], evidence.limit[source]), 1):
            along = " and ".join(
                f"along {axis_name(axis, axes)}, index i holds the right value of i {'+' if by > 0 else '-'} {abs(by)}"
                for axis, by in enumerate(shift)
                if by
            )
            return Look("shifted", f"the values are shifted: {along}")
    return None


def _shifts(evidence: Evidence, witnesses: tuple[Tensor, ...]) -> Iterator[list[int]]:
    """The shortest shift that suits the witnesses: along each axis, then by one along both of the last two."""
    shape, device = evidence.raw.shape, evidence.values.device
    for axis, length in enumerate(shape):
        steps = torch.arange(1, min(FARTHEST, length // 2) + 1, device=device)
        shifts = torch.zeros(2 * len(steps), evidence.values.dim(), dtype=torch.int64, device=device)
        shifts[:, axis] = torch.stack([steps, -steps], 1).flatten()
        yield from _suiting(evidence, witnesses, shifts)
    if len(shape) > 1 and min(shape[-2:]) > 3:
        shifts = torch.zeros(4, evidence.values.dim(), dtype=torch.int64, device=device)
        shifts[:, len(shape) - 2 : len(shape)] = torch.tensor(list(product((1, -1), repeat=2)), device=device)
        yield from _suiting(evidence, witnesses, shifts)


def _suiting(evidence: Evidence, witnesses: tuple[Tensor, ...], shifts: Tensor) -> list[list[int]]:
    sources = torch.stack(witnesses, 1) + shifts[:, None]
    ends = torch.tensor(evidence.values.shape, device=shifts.device)
    exists = ((sources >= 0) & (sources < ends)).all(-1)
    at = (sources % ends).unbind(-1)
    holds = shares(evidence.values[witnesses], evidence.right[at], evidence.limit[at]).abs() <= 1
    suits = (holds | ~exists).all(1) & exists.any(1)
    return [shift[: evidence.raw.dim()] for shift in shifts[suits][:1].tolist()]
