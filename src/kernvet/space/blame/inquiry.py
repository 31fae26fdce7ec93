"""Guess a condition for one failure, try to refute it, and guess again until one survives."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from kernvet.space.blame.guess import Fitter
from kernvet.space.blame.trials import Inside, Outside
from kernvet.space.conditions import Among, Bound, Relation, Term, Terms, holds, is_exception, without
from kernvet.space.config import Config
from kernvet.space.moves import Moves
from kernvet.space.shrink import Ledger

REACH = 1024  # values searched for the next one that the knob's other terms allow
MIRRORED = {"<": ">", "<=": ">="}  # `s_kv < s_q` reads better as `s_q > s_kv`
STREAK = 16  # fresh failures in a row; a fault that shows three times in four gets that far once in a hundred
MOST_INSIDE = 40  # runs after which values that are still untried inside a condition are let go
FORETOLD = 2  # near misses that must pass after a term is proposed: the passes it was fitted to prove nothing
MOST_MISSES = 4  # near misses that may fail, and stay unexplained, before the term is held to be an accident
MOST_REFUTED = 8  # guesses that a pass inside them refuted; a steady fault of six terms needs fewer
MOST_RUNS = 160  # three times what a usual inquiry takes


# Turn the terms that survived into those that are stated: no wider than the failures shown, and easy to read.


def stated(moves: Moves, terms: Terms, failures: Sequence[Config]) -> Terms:
    found: list[Term] = []
    for name in moves.names:
        own = [term for term in terms if term.knobs == (name,)]
        if own and name in moves.comparable:
            own = list(_of_knob(moves, name, own, moves.ordered(name, {config[name] for config in failures})))
        found += own
    return (*found, *(_upright(term) for term in terms if len(term.knobs) > 1))


def _upright(term: Term) -> Term:
    if isinstance(term, Relation) and term.comparison in MIRRORED:
        return Relation(term.other, MIRRORED[term.comparison], term.knob)
    return term


def _of_knob(moves: Moves, name: str, own: list[Term], shown: tuple) -> Iterator[Term]:
    allowed = [value for value in moves.ladder(name) if holds(own, {name: value})]
    exceptions = moves.ordered(name, {v for t in own if isinstance(t, Among) and not t.wanted for v in t.values})
    if name not in moves.numbers or (len(allowed) == 1 and moves.short(name)):
        others = tuple(value for value in moves.ladder(name) if value not in allowed)
        yield Among(name, shown) if len(shown) <= len(others) + 1 else Among(name, others, wanted=False)
        return
    bounds = sorted((term for term in own if isinstance(term, Bound)), key=lambda term: not term.lower)
    forms = [term for term in own if not isinstance(term, Bound) and not is_exception(term)]
    lowest = moves.ordered(name, moves.ladder(name))[: len(exceptions)]
    if exceptions and exceptions == lowest and not bounds and name in moves.integers:
        bounds, exceptions = [Bound(name, ">", exceptions[-1])], ()
    yield from (_tight(moves, bound, shown, forms) for bound in bounds)
    yield from forms
    if exceptions:
        yield Among(name, exceptions, wanted=False)


def _tight(moves: Moves, bound: Bound, shown: tuple, forms: list[Term]) -> Bound:
    """The threshold at the last value that failed, or at the one beyond it where that is rounder."""
    name, edge = bound.knob, min(shown) if bound.lower else max(shown)
    beyond = moves.between(name, -math.inf, edge) if bound.lower else moves.between(name, edge, math.inf)
    outward = islice(reversed(beyond) if bound.lower else beyond, REACH if name in moves.integers else 0)
    last = next((value for value in outward if holds(forms, {name: value})), None)
    if last is not None and (last in (0, 1) or last & -last > edge & -edge):
        return Bound(name, ">" if bound.lower else "<", last)
    return Bound(name, ">=" if bound.lower else "<=", edge)


@dataclass(frozen=True)
class Settled:
    anchor: Config
    guess: Terms
    terms: Terms  # the guess as it is stated
    thin: bool  # the space ran out of configs before the tests were complete

    @property
    def knobs(self) -> frozenset[str]:
        return frozenset(name for term in self.terms for name in term.knobs)


class Inquiry:
    def __init__(self, moves: Moves, ledger: Ledger, anchor: Config, avoid: Callable[[Config], bool]) -> None:
        """`avoid` marks the configs that known causes explain: a failure there says nothing of this one."""
        self.moves, self.ledger, self.anchor, self.avoid = moves, ledger, anchor, avoid
        self.fault = ledger.faults[anchor]
        self.fitter = Fitter(moves, ledger, anchor)
        self.inside, self.outside = Inside(moves, ledger, anchor, avoid), Outside(moves, ledger, anchor, avoid)
        self.start = len(ledger.configs)
        self.terms: Terms = ()
        self.streak = self.refuted = 0
        self.foretold: Counter[Term] = Counter()
        self.missed: Counter[Term] = Counter()
        self._done: set[Term] = set()

    def resume(self, earlier: Settled) -> None:
        """Take up a condition again, and keep its record for as long as it stands."""
        self.terms = earlier.guess
        if not earlier.thin:
            self.streak = STREAK
            self.foretold.update(dict.fromkeys(earlier.guess, FORETOLD))

    def settle(self) -> Settled | None:
        standing = self._refit()
        while standing and self.refuted <= MOST_REFUTED and len(self.ledger.configs) < self.start + MOST_RUNS:
            config = next(filter(None, self._trials()), None)
            if config is None:
                return self._verdict()
            standing = self._try(config)
        return None

    def _unexplained(self) -> int:
        return self.ledger.ending(self.fault) & ~self.ledger.where(self.avoid)

    def _refit(self) -> bool:
        failures = self._unexplained()
        near = failures & self.ledger.since(self.start)
        terms = self.fitter.fit(near, failures & ~near, self.terms)
        if terms is not None and set(terms) != set(self.terms):
            self.terms, self.streak, self._done = terms, 0, set()
        return terms is not None

    def _trials(self) -> Iterator[Config | None]:
        """The tests that are likeliest to change the guess come first, since a change restarts the streak."""
        terms, pending = self.terms, [term for term in self.terms if term not in self._done]
        for test in (self.outside.twin, self.outside.edge, self.outside.sweep):
            for term in pending:
                yield from test(terms, term)
        for term in pending:
            members = self.ledger.where(*terms) & self._unexplained()
            yield from self.outside.split(terms, term, self.fitter.wider(terms, term, members))
            if self.foretold[term] < FORETOLD + self.missed[term] and self.missed[term] < MOST_MISSES:
                yield from self.outside.repeat(terms, term)
            self._done.add(term)
        if self.streak < MOST_INSIDE:
            yield self.inside.next(terms, only_new=self.streak >= STREAK)

    def _try(self, config: Config) -> bool:
        """Run one test and take in its result. False when no guess fits any more."""
        fault = self.ledger.ask(config)
        if fault not in (None, self.fault):
            return True
        if holds(self.terms, config):
            if fault is not None:
                self.streak += 1
                return True
            self.refuted += self.moves.distance(self.anchor, config) > 1
            self._close_in(config)
            return self._refit()
        for term in self.terms:
            if holds(without(self.terms, term), config):
                (self.foretold if fault is None else self.missed)[term] += 1
        return fault is None or self._refit()

    def _close_in(self, passed: Config) -> None:
        """Halve the difference between a pass and the nearest failure, until one knob decides."""
        failed = self.outside.members(self.terms)
        near = min(failed, key=lambda config: self.moves.distance(config, passed))
        while len(names := self.moves.differing(near, passed)) > 1:
            for part in (names[: len(names) // 2], names[len(names) // 2 :]):
                between = self.moves.change(near, {name: passed[name] for name in part})
                if between is None or not 0 < self.moves.distance(between, passed) < len(names) or self.avoid(between):
                    continue
                fault = self.ledger.ask(between)
                if fault == self.fault:
                    near = between
                    break
                if fault is None and self.moves.distance(near, between) < len(names):
                    passed = between
                    break
            else:
                return

    def _verdict(self) -> Settled | None:
        doubtful = [term for term in self.terms if self.foretold[term] < FORETOLD + self.missed[term]]
        if any(self.missed[term] >= MOST_MISSES and self.foretold[term] < self.missed[term] for term in doubtful):
            return None
        failures = self.ledger.listed(self.ledger.where(*self.terms) & self.ledger.ending(self.fault))
        terms = stated(self.moves, self.terms, failures)
        return Settled(self.anchor, self.terms, terms, thin=self.streak < STREAK or bool(doubtful))
