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
        """The powers of two for which it is the last, partial tile."""
        powers = (2**n for n in range(self.start.bit_length()) if self.stop == self.length)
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
            return f"{indices} of {axis} (the last partial tile, for tiles of {size})"
        return f"{indices} of {axis}" + (" (the last)" if self.stop == self.length else "")


def confined(evidence: Evidence) -> tuple[Look, Evidence] | None:
    """Where the wrong elements are, and that part of the evidence alone."""
    if evidence.count < 2 or evidence.count == evidence.wrong.numel():
        return None
    axes, shape = evidence.raw.dim(), evidence.raw.shape
    energy = evidence.errors.abs().clamp(max=CEILING).square().reshape(*shape, -1).mean(-1)
    wrong = evidence.wrong.reshape(*shape, -1).any(-1)
    found = ((axis, _span(_along(wrong, axis).any(1), _along(energy, axis).mean(1))) for axis in range(axes))
    spans = {axis: span for axis, span in found if span}
    size = math.prod(spans[axis].size if axis in spans else length for axis, length in enumerate(shape))
    flat = _span(wrong.flatten(), energy.flatten()) if axes > 1 else None
    if flat and (flat.size < size or (flat.size == size and len(spans) > 1 and flat.tiles)):
        rows = (t.reshape(wrong.numel(), -1) for t in (evidence.values, evidence.right, evidence.limit))
        flattened = Evidence(evidence.raw.flatten(), *(t.squeeze(1) for t in rows))
        return _claim(flattened, {0: flat}, {0: "the flattened output"}, int(wrong.sum()))
    return _claim(evidence, spans, {axis: axis_name(axis, axes) for axis in spans}, int(wrong.sum()))


def _along(tensor: Tensor, axis: int) -> Tensor:
    return tensor.movedim(axis, 0).reshape(tensor.shape[axis], -1)


def _span(wrong: Tensor, energy: Tensor) -> Span | None:
    """From whether each index of an axis has a wrong element, and from its mean squared error."""
    start, length = int(wrong.byte().argmax()), len(wrong)
    stop = start + 1 if wrong.sum() == 1 else length
    if stop - start == length:
        return None
    others = torch.cat([energy[:start], energy[stop:]])
    worse = wrong[start:stop] & (energy[start:stop] > CONTRAST**2 * others.max())
    span = Span(start, stop, length)
    return span if worse[0] and worse.double().mean() >= FULL and span.striking else None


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
    where = " and ".join(span.spell(names[axis]) for axis, span in spans.items())
    word = next(word for word in ("tile", "slice", "tail") if word in words)
    return Look(word, f"the errors are all at {where}"), evidence.cropped(window)
