"""The plainest condition that holds of one failure and of no pass. It runs nothing, so it is only a guess."""

import heapq
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

from kernvet.space.conditions import (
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
    without,
)
from kernvet.space.config import Config
from kernvet.space.moves import Moves
from kernvet.space.shrink import Ledger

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
# A guess pays for its terms, and for each failure that it leaves out.
NEAR_LOSS = 0.9  # a failure met on this inquiry: nearly worth a term
FAR_LOSS = 0.3  # an earlier one, which may have another cause
BEAM = 20  # partial guesses kept at each length
TIE = 1e-9  # sums of the same costs in another order


# The terms that a condition may be made of, and what each costs: the plainer, the cheaper.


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


# The search for the cheapest condition.


class _Guess(NamedTuple):
    terms: Terms
    cost: float
    inside: int  # the runs of which it holds


class Fitter:
    def __init__(self, moves: Moves, ledger: Ledger, anchor: Config) -> None:
        self.moves, self.ledger, self.anchor = moves, ledger, anchor
        self.forms = forms(moves, anchor)
        self._excluding: dict[int, list[Term]] = {}

    def fit(self, near: int, far: int, last: Terms) -> Terms | None:
        """A beam search from the last guess. `near` and `far` are the failures that it should cover if it can."""

        def score(guess: _Guess) -> float:
            outside = ~guess.inside
            return guess.cost + NEAR_LOSS * (near & outside).bit_count() + FAR_LOSS * (far & outside).bit_count()

        def promise(guess: _Guess) -> float:
            return score(guess) + (guess.inside & passes).bit_count() ** 0.5

        passes, kept = self.ledger.ending(None), self._guess(last)
        growth = _Growth(self, list(self._sets(last, near | far)))
        best, bar = (None, float("inf")) if kept.inside & passes else (kept, score(kept) - TIE)  # a tie changes nothing
        beam = [self._guess(()), kept, *(self._guess(without(last, term)) for term in last)]
        while beam:
            for lean in (self._guess(self._lean(guess.terms)) for guess in beam if not guess.inside & passes):
                if score(lean) < bar:
                    best, bar = lean, score(lean) - TIE
            grown = (new for guess in beam if guess.inside & passes for new in growth.longer(guess))
            leading = heapq.nsmallest(2 * BEAM, (guess for guess in grown if score(guess) < bar), key=promise)
            beam = list({frozenset(guess.terms): guess for guess in leading}.values())[:BEAM]
        return None if best is None else best.terms

    def excluding(self, position: int) -> list[Term]:
        """The terms that hold of the anchor and not of the pass at this position."""
        if position not in self._excluding:
            passed = self.ledger.configs[position]
            fixed = (term for term in self.forms if not term(passed))
            self._excluding[position] = [*fixed, *against(self.moves, self.anchor, passed)]
        return self._excluding[position]

    def _sets(self, guess: Terms, failures: int) -> Iterator[Term]:
        """For each knob, the values that failed where the rest of the last guess holds."""
        for name in self.moves.comparable:
            rest = [term for term in guess if name not in term.knobs]
            values = {config[name] for config in self.ledger.listed(failures & self.ledger.where(*rest))}
            if 1 < len(values) <= MOST_LISTED and self.anchor[name] in values and name not in self.moves.floats:
                yield Among(name, self.moves.ordered(name, values))

    def _guess(self, terms: Terms) -> _Guess:
        total = sum(cost(self.moves, term, terms[:at]) for at, term in enumerate(terms))
        return _Guess(terms, total, self.ledger.where(*terms))

    def _lean(self, terms: Terms) -> Terms:
        """Without the terms that no pass calls for, and with each threshold at the pass that calls for it."""
        for term in terms:
            if not self.ledger.where(*without(terms, term)) & self.ledger.ending(None):
                terms = without(terms, term)
        for term in terms:
            if isinstance(term, Bound):
                passes = self.ledger.listed(self.ledger.where(*without(terms, term)) & self.ledger.ending(None))
                edge = (max if term.lower else min)(config[term.knob] for config in passes)
                terms = (*without(terms, term), Bound(term.knob, ">" if term.lower else "<", edge))
        return terms

    def wider(self, terms: Terms, term: Term, members: int) -> list[Term]:
        """The other terms that could stand in this one's place and fit every run as well."""
        passes = self.ledger.where(*without(terms, term)) & self.ledger.ending(None)
        fitting = ((other, self.ledger.where(other)) for other in self.forms if other != term)
        return [other for other, inside in fitting if not inside & passes and not members & ~inside]


class _Growth:
    """Lengthens guesses, each by the terms that rule out the nearest pass it still admits: that has the fewest."""

    def __init__(self, fitter: Fitter, sets: list[Term]) -> None:
        self.fitter, self.sets = fitter, sets
        self.moves, self.ledger = fitter.moves, fitter.ledger
        passes = self.ledger.ending(None)
        positions = (at for at in range(passes.bit_length()) if passes >> at & 1)
        self.nearest = sorted(positions, key=lambda at: self.moves.distance(fitter.anchor, self.ledger.configs[at]))
        self.options: dict[int, list[tuple[Term, int, float]]] = {}

    def longer(self, guess: _Guess) -> Iterator[_Guess]:
        at = next(at for at in self.nearest if guess.inside >> at & 1)
        if at not in self.options:
            terms = [*self.fitter.excluding(at), *(term for term in self.sets if not term(self.ledger.configs[at]))]
            self.options[at] = [(term, self.ledger.where(term), cost(self.moves, term, ())) for term in terms]
        bounds = {(term.knob, term.lower): term for term in guess.terms if isinstance(term, Bound)}
        listing = {term.knob for term in guess.terms if is_exception(term)}
        for term, inside, alone in self.options[at]:
            if isinstance(term, Bound) and (looser := bounds.get((term.knob, term.lower))):
                yield _Guess((*without(guess.terms, looser), term), guess.cost, guess.inside & inside)
                continue
            total = guess.cost + (cost(self.moves, term, guess.terms) if term.knob in listing else alone)
            if total <= MOST_COST:
                yield _Guess((*guess.terms, term), total, guess.inside & inside)
