"""The terms that a condition may be made of, and what each costs: the plainer, the cheaper."""

from collections.abc import Iterator
from itertools import combinations

from kernvet.space.config import Config
from kernvet.space.shrinking.conditions import (
    COMPARISONS,
    Among,
    Bound,
    Divisible,
    Multiple,
    PowerOfTwo,
    Relation,
    Some,
    Term,
    Terms,
    Uneven,
    is_exception,
    is_power_of_two,
)
from kernvet.space.shrinking.moves import Moves

# The unit is one plain term, such as `sink`.
COSTS = {Among: 1.0, Bound: 1.1, Multiple: 1.2, Uneven: 1.2, PowerOfTwo: 1.25, Relation: 1.3, Divisible: 1.6}
EXCEPTION = 1.05  # `layout != dense`: where both fit, `layout=ragged` claims less
LISTED = 0.35  # each further value of a set
ODD_VALUE = 0.8  # naming a value of a long range that is no end, favourite or power of two
MOST_COST = 9.0  # about six terms: a longer condition describes the runs, not the fault
MOST_LISTED = 6  # values in a set, for the same reason
FEW = 4  # of so few values, a set says more than any arithmetic
SMALL_FACTORS = (3, 5)  # besides powers of two: vector widths and group sizes
TALLEST_TILE = 256  # the lengths that a small config allows do not bound those of others


def forms(moves: Moves, anchor: Config) -> list[Term]:
    """The terms that hold of the anchor and take no value from another run."""
    found: list[Term] = [Among(name, (anchor[name],)) for name in moves.comparable]
    for name in moves.integers:
        if len(moves.ladder(name)) > FEW:
            factors = (*_tiles(max(map(abs, moves.ladder(name)))), *SMALL_FACTORS)
            found += [Multiple(name, factor, anchor[name] % factor == 0) for factor in factors]
            found.append(PowerOfTwo(name, is_power_of_two(anchor[name])))
    for name in moves.ragged:
        found += _of_lengths(name, anchor[name], moves.knob(name, anchor).ends[1])
    for first, second in combinations(moves.integers, 2):
        found += [Relation(first, comparison, second) for comparison in COMPARISONS]
        found += [Divisible(a, b, wanted) for a, b in ((first, second), (second, first)) for wanted in (True, False)]
    return [term for term in found if term(anchor)]


def _tiles(largest: int) -> list[int]:
    return [2**power for power in range(1, largest.bit_length())]


def _of_lengths(name: str, lengths: tuple[int, ...], high: int) -> list[Term]:
    tiles = _tiles(max(high, TALLEST_TILE))
    each: list[Term] = [Multiple("n", tile, wanted) for tile in tiles for wanted in (True, False)]
    each += [Bound("n", comparison, tile) for tile in tiles for comparison in "<>"]
    each += [Among("n", (0,)), Among("n", (1,)), Bound("n", ">=", max(lengths, default=0))]
    return [*(Some(name, term) for term in each), Uneven(name, len(set(lengths)) > 1)]


def against(moves: Moves, anchor: Config, passed: Config) -> Iterator[Term]:
    """Exceptions and thresholds that hold of the anchor and not of this pass."""
    for name in moves.comparable:
        own, value = anchor[name], passed[name]
        if own == value or (len(moves.ladder(name)) == 2 and value in moves.ladder(name)):
            continue
        if name not in moves.floats:
            yield Among(name, (value,), wanted=False)
        if name in moves.numbers:
            yield Bound(name, ">" if own > value else "<", value)
            yield Bound(name, ">=" if own > value else "<=", own)


def cost(moves: Moves, term: Term, beside: Terms) -> float:
    if isinstance(term, Some):
        return COSTS[type(term.each)] + LISTED
    if not isinstance(term, Among):
        return COSTS[type(term)]
    odd = ODD_VALUE * sum(value not in moves.landmarks(term.knob) for value in term.values)
    if term.wanted:
        return COSTS[Among] + LISTED * (len(term.values) - 1) + odd
    listed = sum(other.knob == term.knob and is_exception(other) for other in beside)
    return odd + (EXCEPTION if not listed else LISTED if listed < MOST_LISTED else MOST_COST)
