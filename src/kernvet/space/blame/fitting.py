"""The plainest condition that holds of one failure and of no pass. It runs nothing, so it is only a guess."""

import heapq
from collections.abc import Iterator
from typing import NamedTuple

from kernvet.space.blame.terms import MOST_COST, MOST_LISTED, against, cost, forms
from kernvet.space.config import Config
from kernvet.space.shrinking.conditions import Among, Bound, Term, Terms, is_exception, without
from kernvet.space.shrinking.ledger import Ledger
from kernvet.space.shrinking.moves import Moves

# A guess pays for its terms, and for each failure that it leaves out.
NEAR_LOSS = 0.9  # a failure met on this inquiry: nearly worth a term
FAR_LOSS = 0.3  # an earlier one, which may have another cause
BEAM = 20  # partial guesses kept at each length
TIE = 1e-9  # sums of the same costs in another order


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
