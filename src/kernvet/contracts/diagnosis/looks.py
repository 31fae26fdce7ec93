"""The looks of a failed output: what its wrong values are, and where."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import torch
from torch import Tensor

from kernvet.contracts.comparison import FINITE_BYTE, JUNK_WORD, NAN_BYTE
from kernvet.contracts.diagnosis.evidence import (
    CHANCE,
    LEAST_GAIN,
    SAMPLE,
    Evidence,
    Look,
    axis_name,
    inside,
    shares,
    spaced,
    unravelled,
)
from kernvet.numerics.formats import finite_part, is_discrete

BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
LEAST_MATCHES = {1: 8, 2: 2, 4: 1, 8: 1}  # by bytes an element: a narrow one can hold the pattern by chance
FAR_OUT = 4.0  # times the largest right value: one 16-bit match that far out is no chance either
ADDED_TO = 1e-4  # relative: what a few thousand additions to the finite pattern can lose
DISCRETE_ZEROS = 1 / 4  # a wrong integer is taken to be zero at least this often
SCREEN = 4.0  # times the limit: a guess that leaves this much near the worst element is not tried on the rest
DIGITS = 3  # of an offset, or of a factor's distance from 1

WITNESSES = 64  # wrong elements on which each guess is tried before the whole output
FARTHEST = 1024  # the longest shift that is looked for: a large tile
SMALLEST_TILE = 16  # a smaller power of two divides an index too often by chance
CONTRAST = 4.0  # each index of the part is this many times worse than any other, so an error that grows has no edge
FULL = 0.9  # of the indices of a tail must be that much worse
LEAST_ARRANGEMENTS = 1000  # of that many bad indices along the axis, only one of which is a tail
CEILING = 1e6  # times the limit: keeps one NaN from outweighing all else


# Wrong elements that hold what the memory held before: the worker's poison, or zero.


def unwritten(evidence: Evidence, wrong: Tensor) -> Look | None:
    """`wrong` is the evidence's own mask, unless the output has several right answers."""
    if not wrong.any() or not (_holds_poison(evidence, wrong) or _added_to_poison(evidence, wrong)):
        return None
    return Look("unwritten", f"{_subject(wrong)} never written, or computed from memory that never was")


def zero(evidence: Evidence) -> Look | None:
    if not evidence.count or evidence.values[evidence.wrong].any():
        return None
    usual = float((evidence.right == 0).double().mean())  # behind a ReLU or a mask, any wrong value may be zero
    usual = max(usual, DISCRETE_ZEROS) if is_discrete(evidence.raw.dtype) else usual
    if usual and -evidence.count * math.log(usual) < CHANCE:
        return None
    if not evidence.values.any():
        return Look("zero", "the whole output is zero")
    if not evidence.rest_is_inside(evidence.values == 0):
        return None
    return Look("zero", f"{'the wrong element is' if evidence.count == 1 else 'every wrong element is'} exactly zero")


def _subject(wrong: Tensor) -> str:
    if wrong.all():
        return "the output was"
    return "the wrong element was" if wrong.sum() == 1 else "the wrong elements were"


def _holds_poison(evidence: Evidence, wrong: Tensor) -> bool:
    raw = evidence.raw.resolve_conj()
    raw = torch.view_as_real(raw) if raw.is_complex() else raw
    size = raw.element_size()
    bits = raw.view(BITS[size])[wrong]
    for pattern in _patterns(raw.dtype):
        words = torch.tensor(list(pattern), dtype=torch.uint8, device=bits.device).view(BITS[size]).unique()
        if not (torch.isin(bits[:1], words).all() and torch.isin(bits, words).all()):
            continue
        if size == 1:  # one byte of the junk word is 127, where integers saturate: all four must show
            return len(bits) >= LEAST_MATCHES[size] and len(bits.unique()) == len(words)
        near = evidence.values[wrong].abs() <= FAR_OUT * finite_part(evidence.right).abs().max()
        return len(bits) >= LEAST_MATCHES[size] or not near.any()
    return False


def _patterns(dtype: torch.dtype) -> list[bytes]:
    """Eight bytes of each pattern that this dtype has no other reason to hold.

    All ones are -1 or the maximum as an integer, an overflow in 8-bit floats, and what torch on a CPU makes of every
    NaN that it converts to bfloat16.
    """
    all_ones = [] if is_discrete(dtype) or dtype == torch.bfloat16 else [bytes([NAN_BYTE]) * 8]
    return [*all_ones, bytes([FINITE_BYTE]) * 8, JUNK_WORD.to_bytes(4, "little") * 2]


def _added_to_poison(evidence: Evidence, wrong: Tensor) -> bool:
    """The right value plus the finite pattern, as atomic additions into an output that was not cleared leave."""
    if evidence.raw.dtype != torch.float32:
        return False
    poison = float(torch.full((4,), FINITE_BYTE, dtype=torch.uint8).view(torch.float32))
    right = evidence.right[wrong]
    return bool((((evidence.values[wrong] - right - poison).abs() <= ADDED_TO * poison) & (right.abs() < poison)).all())


# The right values, times a factor or plus an offset.


@dataclass(frozen=True)
class Fit:
    word: str
    amounts: Tensor  # one a group
    left: Tensor  # the errors once it is undone, as shares of their limits


def scaled(evidence: Evidence) -> Look | None:
    if evidence.raw.numel() < 2:
        return None
    near = evidence.cropped(_around_worst(evidence))
    for over, group in _groupings(evidence.raw.shape):
        over = (*over, *range(evidence.raw.dim(), evidence.values.dim()))
        likely = [word for word in ("factor", "offset") if _fit(near, word, over).left.abs().max() <= SCREEN]
        if not likely:
            continue
        groups = evidence.telling.sum(over, keepdim=True) > 0
        fits = sorted((_fit(evidence, word, over) for word in likely), key=lambda fit: float(fit.left.norm()))
        if len(fits) == 2 and fits[1].left.norm() <= LEAST_GAIN * fits[0].left.norm():
            return None  # the right values are so alike that a factor cannot be told from an offset
        if evidence.explained(fits[0].left, int(groups.sum())):
            return Look(fits[0].word, _sentence(fits[0].word, fits[0].amounts[groups], group))
    return None


def _groupings(shape: torch.Size) -> Iterator[tuple[tuple[int, ...], str]]:
    """The axes along which one number holds, and what it is then a number for. Fewest numbers first."""
    axes = tuple(range(len(shape)))
    long = [axis for axis in axes if shape[axis] > 1]
    if long:
        yield axes, ""
    for kept in sorted(long, key=lambda axis: shape[axis]) if len(long) > 1 else ():
        is_row = long == [kept, axes[-1]]
        yield tuple(axis for axis in axes if axis != kept), "row" if is_row else f"index of axis {kept}"
    if len(long) > 2 and shape[-1] > 1:
        yield axes[-1:], "row"


def _around_worst(evidence: Evidence) -> tuple[slice, ...]:
    shape = evidence.values.shape
    side = max(2, round(SAMPLE ** (1 / max(1, sum(length > 1 for length in shape)))))
    worst = unravelled(evidence.errors.abs().argmax(), shape)
    starts = [max(0, min(int(at), length - side)) for at, length in zip(worst, shape, strict=True)]
    return tuple(slice(start, start + side) for start in starts)


def _fit(evidence: Evidence, word: str, over: tuple[int, ...]) -> Fit:
    """Least squares, with each element weighed by its limit."""
    values, right, limit = evidence.values, evidence.right, evidence.limit
    if word == "offset" and not is_discrete(evidence.raw.dtype):  # the sum is rounded at its own size
        limit = limit + finite_part(values).abs() * torch.finfo(evidence.raw.dtype).eps
    judged = limit.isfinite() & right.isfinite()
    basis = finite_part((right if word == "factor" else 1.0) / limit) * judged
    size = basis.abs().amax(over, keepdim=True)
    basis = finite_part(basis / size)
    pull = (basis * finite_part((values - right) / limit)).sum(over, keepdim=True)
    amounts = finite_part(pull / basis.square().sum(over, keepdim=True) / size)
    if word == "factor":
        return Fit(word, 1 + amounts, shares(values / (1 + amounts), right, limit))
    return Fit(word, amounts, shares(values - amounts, right, limit))


def _sentence(word: str, amounts: Tensor, group: str) -> str:
    low, high = (_spell(word, float(end)) for end in amounts.aminmax())
    verb = "times" if word == "factor" else "plus"
    if not group:
        amount = f"minus {low[1:]}" if word == "offset" and low.startswith("-") else f"{verb} {low}"
        return f"the candidate gives the right values {amount}"
    extent = low if low == high else f"from {low} to {high}"
    return f"the candidate gives the right values {verb} one {word} for each {group} ({extent} where they are off)"


def _spell(word: str, amount: float) -> str:
    if word == "offset" or amount == 1:
        return f"{amount:.{DIGITS + 1}g}"
    return f"{amount:.{DIGITS + 1 + max(0, -math.ceil(math.log10(abs(amount - 1))))}g}"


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


# Wrong elements that are confined to one part of the output.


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
