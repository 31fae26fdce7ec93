"""Wrong elements that keep to one part of the output: one index of an axis, or all from some index on."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from kernvet.contracts.looks.evidence import CHANCE, Evidence, Look, axis_name, inside

SMALLEST_TILE = 16  # a smaller power of two divides an index too often by chance
CONTRAST = 4.0  # each index of the part is this many times worse than any other, so an error that grows has no edge
FULL = 0.9  # of the indices of a tail must be that much worse
LEAST_ARRANGEMENTS = 1000  # of that many bad indices along the axis, only one of which is a tail
CEILING = 1e6  # times the limit: keeps one NaN from outweighing all else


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
