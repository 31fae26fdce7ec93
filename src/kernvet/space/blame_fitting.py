"""The plainest condition that holds of one failure and of no pass. It runs nothing, so it is only a guess."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from kernvet.space.blame_ledger import Ledger
from kernvet.space.blame_moves import Moves
from kernvet.space.conditions import (
    COMPARISONS,
    Among,
    Bound,
    Divisible,
    Multiple,
    PowerOfTwo,
    Relation,
    Term,
    Terms,
    is_exception,
    is_power_of_two,
    without,
)
from kernvet.space.config import Config

# A guess costs its terms, and the failures that it leaves out. The unit is one plain term, such as `sink`.
COSTS = {Among: 1.0, Bound: 1.1, Multiple: 1.2, PowerOfTwo: 1.25, Relation: 1.3, Divisible: 1.6}
LISTED = 0.35  # each further value of a set
ODD_VALUE = 0.8  # naming a value of a long range that is no end, favourite or power of two
NEAR_LOSS, FAR_LOSS = 0.9, 0.3  # a failure met on this inquiry; an earlier one, which may have another cause
MOST_COST = 9.0  # about six terms: a longer condition describes the runs, not the fault
MOST_LISTED = 6  # values in a set, for the same reason
BEAM = 24  # partial guesses kept at each length
FEW = 4  # of so few values, a set says more than any arithmetic
SMALL_FACTORS = (3, 5)  # besides powers of two: vector widths and group sizes


@dataclass(frozen=True)
class _Guess:
    terms: Terms
    cost: float
    inside: int  # the runs of which it holds


class Fitter:
    def __init__(self, moves: Moves, ledger: Ledger, anchor: Config) -> None:
        self.moves, self.ledger, self.anchor = moves, ledger, anchor
        self.fixed = [term for term in self._forms() if term(anchor)]

    def _forms(self) -> Iterator[Term]:
        """The terms that take no value from the runs."""
        for name in self.moves.comparable:
            yield Among(name, (self.anchor[name],))
        for name in self.moves.integers:
            if len(self.moves.ladder(name)) > FEW:
                powers = [2**power for power in range(1, max(map(abs, self.moves.ladder(name))).bit_length())]
                yield from (Multiple(name, of, want) for of in (*powers, *SMALL_FACTORS) for want in (True, False))
                yield PowerOfTwo(name, is_power_of_two(self.anchor[name]))
        for first, second in combinations(self.moves.integers, 2):
            yield from (Relation(first, comparison, second) for comparison in COMPARISONS)
            for wanted in (True, False):
                yield from (Divisible(first, second, wanted), Divisible(second, first, wanted))

    def _against(self, passed: Config) -> Iterator[Term]:
        """The terms that hold of the anchor and not of this pass."""
        yield from (term for term in self.fixed if not term(passed))
        for name in self.moves.comparable:
            own, value = self.anchor[name], passed[name]
            if own == value or (len(self.moves.ladder(name)) == 2 and value in self.moves.ladder(name)):
                continue
            if name not in self.moves.floats:
                yield Among(name, (value,), wanted=False)
            if name in self.moves.numbers:
                yield Bound(name, ">" if own > value else "<", value)
                yield self._hugging(name, lower=own > value)

    def _hugging(self, name: str, *, lower: bool) -> Bound:
        """The tightest threshold that holds of the anchor. `_lean` loosens it again."""
        return Bound(name, ">=" if lower else "<=", self.anchor[name])

    def _sets(self, guess: Terms, failures: int) -> Iterator[Term]:
        """For each knob, the values that failed where the rest of the last guess holds."""
        for name in self.moves.comparable:
            rest = [term for term in guess if name not in term.knobs]
            values = {config[name] for config in self.ledger.listed(failures & self.ledger.where(*rest))}
            if 1 < len(values) <= MOST_LISTED and self.anchor[name] in values and name not in self.moves.floats:
                yield Among(name, self.moves.ordered(name, values))

    def _cost(self, term: Term, beside: Terms) -> float:
        if not isinstance(term, Among):
            return COSTS[type(term)]
        odd = ODD_VALUE * sum(value not in self.moves.landmarks(term.knob) for value in term.values)
        if term.wanted:
            return COSTS[Among] + LISTED * (len(term.values) - 1) + odd
        listed = sum(is_exception(other) and other.knob == term.knob for other in beside)
        return odd + (COSTS[Among] + 0.05 if not listed else LISTED if listed < MOST_LISTED else MOST_COST)

    def fit(self, near: int, far: int, last: Terms) -> Terms | None:
        """A beam search. `near` and `far` are the failures that it should cover if it can."""
        passes = self.ledger.ending(None)
        sets = list(self._sets(last, near | far))
        options: dict[int, list[tuple[Term, int]]] = {}
        by_distance = sorted(
            (at for at in range(passes.bit_length()) if passes >> at & 1),
            key=lambda at: self.moves.distance(self.anchor, self.ledger.configs[at]),
        )

        def score(guess: _Guess) -> float:
            lost = NEAR_LOSS * (near & ~guess.inside).bit_count() + FAR_LOSS * (far & ~guess.inside).bit_count()
            return guess.cost + lost

        def longer(guess: _Guess) -> Iterator[_Guess]:
            at = next(at for at in by_distance if guess.inside >> at & 1)  # the nearest pass has the fewest reasons
            if at not in options:
                passed = self.ledger.configs[at]
                terms = [*self._against(passed), *(term for term in sets if not term(passed))]
                options[at] = [(term, self.ledger.where(term)) for term in terms]
            bounds = {(term.knob, term.lower): term for term in guess.terms if isinstance(term, Bound)}
            for term, inside in options[at]:
                if isinstance(term, Bound) and (looser := bounds.get((term.knob, term.lower))):
                    yield _Guess((*without(guess.terms, looser), term), guess.cost, guess.inside & inside)
                elif (cost := guess.cost + self._cost(term, guess.terms)) <= MOST_COST:
                    yield _Guess((*guess.terms, term), cost, guess.inside & inside)

        best: _Guess | None = None
        beam = [self._guess(()), self._guess(last), *(self._guess(without(last, term)) for term in last)]
        while beam:
            for guess in beam:
                if not guess.inside & passes:
                    lean = self._guess(self._lean(guess.terms))
                    best = lean if best is None or score(lean) < score(best) - 1e-9 else best
            grown = [new for guess in beam if guess.inside & passes for new in longer(guess)]
            grown = [guess for guess in grown if best is None or score(guess) < score(best)]
            grown.sort(key=lambda guess: score(guess) + (guess.inside & passes).bit_count() ** 0.5)
            beam = list({frozenset(guess.terms): guess for guess in grown[: 2 * BEAM]}.values())[:BEAM]
        if best is None:
            return None
        kept = self._guess(last)  # a tie must not unseat the guess that is being tested
        return last if not kept.inside & passes and score(kept) <= score(best) + 1e-9 else best.terms

    def _guess(self, terms: Terms) -> _Guess:
        cost = sum(self._cost(term, terms[:at]) for at, term in enumerate(terms))
        return _Guess(terms, cost, self.ledger.where(*terms))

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
        fitting = ((other, self.ledger.where(other)) for other in self.fixed if other != term)
        return [other for other, inside in fitting if not inside & passes and not members & ~inside]
