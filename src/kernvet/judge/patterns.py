"""What the failing values of one size have in common. A pattern stands only when no rival explains them as well."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

Seen = Mapping[int, bool]  # whether each value failed


@dataclass(frozen=True)
class Pattern:
    words: str
    fails: Callable[[int], bool]
    bounded: bool = False  # it has an edge of its own, and takes no "above"

    def explains(self, seen: Seen) -> bool:
        return all(self.fails(value) == failed for value, failed in seen.items())


def _divides(tile: int, wanted: bool, value: int) -> bool:
    return (value % tile == 0) == wanted


def _padded(least: int, value: int) -> bool:
    return value < least or bool(value & (value - 1))


def _above(floor: int, shape: Pattern, value: int) -> bool:
    return value > floor and shape.fails(value)


def _shapes(largest: int, given: int, others: Mapping[str, int]) -> Iterator[Pattern]:
    yield Pattern("", lambda value: True)
    yield Pattern("not a power of two", lambda value: bool(value & (value - 1)))
    yield Pattern(f"not the given {given}", given.__ne__)
    for name, other in others.items():
        yield Pattern(f"unequal to {name}", other.__ne__)
    for tile in (2**power for power in range(1, largest.bit_length())):
        yield Pattern(f"not a multiple of {tile}" if tile > 2 else "odd", partial(_divides, tile, False))
        yield Pattern(f"a multiple of {tile}", partial(_divides, tile, True))
        yield Pattern(f"below {tile}", tile.__gt__, bounded=True)
        yield Pattern(f"below {tile} or not a power of two", partial(_padded, tile), bounded=True)


def standing(seen: Seen, largest: int, given: int, others: Mapping[str, int]) -> list[Pattern]:
    """The patterns that explain what was seen, plainest first. The smallest failing value must be among it."""
    smallest = min(value for value, failed in seen.items() if failed)
    floor = max((value for value in seen if value < smallest), default=0)
    found = []
    for shape in _shapes(largest, given, others):
        words = " and ".join(filter(None, [f"above {floor}", shape.words]))
        above = Pattern(words, partial(_above, floor, shape))
        found += [pattern for pattern in (shape, above)[: 2 - shape.bounded] if pattern.explains(seen)][:1]
    return found


def telling(patterns: list[Pattern], values: list[int]) -> int | None:
    """The value on which the patterns disagree most evenly; of equals, the smallest."""
    splits = {value: abs(2 * sum(p.fails(value) for p in patterns) - len(patterns)) for value in values}
    return min((v for v in values if splits[v] < len(patterns)), key=lambda v: (splits[v], v), default=None)


def refuters(seen: Seen, step: int, largest: int) -> list[int]:
    """Values that are likeliest to break a false pattern.

    A fault that only some draws show has a ragged edge, so the values beside the smallest failing one are among them.
    """
    smallest = min(value for value, failed in seen.items() if failed)
    beside = [smallest + step * distance for distance in (1, -2, 2, -3, 3, 4)]
    passing = [value for value, failed in seen.items() if not failed and value > smallest][:1]
    found = [*beside, *(v for value in passing for v in (3 * value, value // 2, 3 * value // 2)), largest + step]
    return [value for value in found if value > 0 and value % step == 0]
