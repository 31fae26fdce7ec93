"""Looks of where the wrong elements are: in one part of the output, or moved from their places."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import torch
from torch import Tensor

from kernvet.contracts.diagnosis.evidence import CHANCE, Evidence, Look, axis_name, inside, shares, spaced, unravelled

WITNESSES = 64  # wrong elements on which each guess is tried before the whole output
FARTHEST = 1024  # the longest shift that is looked for: a large tile
SMALLEST_TILE = 16  # a smaller power of two divides an index too often by chance
CONTRAST = 4.0  # each index of the part is this many times worse than any other, so an error that grows has no edge
FULL = 0.9  # of the indices of a tail must be that much worse
LEAST_ARRANGEMENTS = 1000  # of that many bad indices along the axis, only one of which is a tail
CEILING = 1e6  # times the limit: keeps one NaN from outweighing all else


# Right values in the wrong places: two axes swapped, or everything shifted.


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


@dataclass(frozen=True)
class Span:
    """Indices `start` up to `stop` of an axis of that length."""

    start: int
    stop: int
    length: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def tiles(self) -> list[int]:
        """The powers of two for which it is the last, partial tile. None if it may as well be whole, smaller tiles."""
        ragged = self.stop == self.length and self.length % SMALLEST_TILE
        powers = (2**n for n in range(self.start.bit_length()) if ragged)
        return [tile for tile in powers if tile >= SMALLEST_TILE and tile > self.size and self.start % tile == 0]

    @property
    def word(self) -> str:
        return "tile" if self.tiles else "slice" if self.size == 1 else "tail"

    @property
    def striking(self) -> bool:
        """Whole rows fail together, so the few that hold may be the first ones by luck."""
        ways = math.lgamma(self.length + 1) - math.lgamma(self.start + 1) - math.lgamma(self.size + 1)
        return self.word != "tail" or (self.start > 1 and ways >= math.log(LEAST_ARRANGEMENTS))

    def spell(self, axis: str) -> str:
        indices = f"index {self.start}" if self.size == 1 else f"indices {self.start} to {self.stop - 1}"
        if tiles := self.tiles:
            size = tiles[0] if len(tiles) == 1 else f"{tiles[0]} to {tiles[-1]}"
            # What is carried from one tile to the next first matters in the second.
            or_second = f"; or all but a first tile of {self.start}" if self.start in tiles else ""
            return f"{indices} of {axis} (the last partial tile, for tiles of {size}{or_second})"
        if self.size > 1:
            return f"index {self.start} and later of {axis} (of {self.length})"
        return f"{indices} of {axis}" + (" (the last)" if self.stop == self.length else "")


def confined(evidence: Evidence) -> tuple[Look, Evidence] | None:
    """Where the wrong elements are, and that part of the evidence alone."""
    if evidence.count < 2 or evidence.count == evidence.wrong.numel():
        return None
    axes, shape = evidence.raw.dim(), evidence.raw.shape
    errors, wrong = evidence.errors.reshape(*shape, -1), evidence.wrong.reshape(*shape, -1).any(-1)
    found = ((axis, _span(wrong.movedim(axis, 0), errors.movedim(axis, 0))) for axis in range(axes))
    spans = {axis: span for axis, span in found if span}
    size = math.prod(spans[axis].size if axis in spans else length for axis, length in enumerate(shape))
    flat = _span(wrong.flatten(), errors.flatten(0, -2)) if axes > 1 else None
    if flat and (flat.size < size or (flat.size == size and len(spans) > 1 and flat.tiles)):
        rows = (t.reshape(wrong.numel(), -1) for t in (evidence.values, evidence.right, evidence.limit))
        flattened = Evidence(evidence.raw.flatten(), *(t.squeeze(1) for t in rows))
        return _claim(flattened, {0: flat}, {0: "the flattened output"}, int(wrong.sum()))
    return _claim(evidence, spans, {axis: axis_name(axis, axes) for axis in spans}, int(wrong.sum()))


def _span(elements: Tensor, errors: Tensor) -> Span | None:
    """The part of their first axis that the wrong elements keep to."""
    wrong = elements.reshape(len(elements), -1).any(1)
    start, count = int(wrong.byte().argmax()), int(wrong.sum())
    span = Span(start, start + 1 if count == 1 else len(wrong), len(wrong))
    if span.size == span.length or count < FULL * span.size or not span.striking:
        return None
    energy = errors.abs().clamp_(max=CEILING).square_().mean(list(range(1, errors.dim())))
    others = torch.cat([energy[: span.start], energy[span.stop :]])
    worse = (wrong & (energy > CONTRAST**2 * others.max()))[span.start : span.stop]
    return span if worse[0] and worse.double().mean() >= FULL else None


def _claim(
    evidence: Evidence, spans: dict[int, Span], names: dict[int, str], count: int
) -> tuple[Look, Evidence] | None:
    # The first wrong element only says where the part is; each further one had to fall into it.
    if (count - 1) * sum(math.log(span.length / span.size) for span in spans.values()) < CHANCE:
        return None
    window = tuple(
        slice(spans[axis].start, spans[axis].stop) if axis in spans else slice(None)
        for axis in range(evidence.raw.dim())
    )
    rest = torch.ones_like(evidence.wrong)
    rest[window] = False
    if not inside(evidence.errors[rest], evidence.right[rest]):
        return None
    words = [span.word for span in spans.values()]
    where = ", and ".join(span.spell(names[axis]) for axis, span in spans.items())
    word = next(word for word in ("tile", "slice", "tail") if word in words)
    return Look(word, f"the errors are all at {where}"), evidence.cropped(window)
