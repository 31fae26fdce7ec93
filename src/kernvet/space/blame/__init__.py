"""Group many failures into few causes, each with its smallest config and a condition tested by further runs."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from kernvet.space.blame.guess import Fitter
from kernvet.space.blame.trials import Inside, Outside
from kernvet.space.conditions import Among, Bound, Relation, Term, Terms, holds, is_exception, sentence, without
from kernvet.space.config import Config
from kernvet.space.moves import Moves
from kernvet.space.shrink import UNKNOWN, Fault, Ledger, Run, Shrinker, Spent, is_failure
from kernvet.space.space import Space

REACH = 1024  # values searched for the next one that the knob's other terms allow
MIRRORED = {"<": ">", "<=": ">="}  # `s_kv < s_q` reads better as `s_q > s_kv`
STREAK = 16  # fresh failures in a row; a fault that shows three times in four gets that far once in a hundred
MOST_INSIDE = 40  # runs after which values that are still untried inside a condition are let go
FORETOLD = 2  # near misses that must pass after a term is proposed: the passes it was fitted to prove nothing
MOST_MISSES = 4  # near misses that may fail, and stay unexplained, before the term is held to be an accident
MOST_REFUTED = 8  # guesses that a pass inside them refuted; a steady fault of six terms needs fewer
MOST_RUNS = 160  # three times what a usual inquiry takes

MOST_CAUSES = 5  # of one signature: more are the pieces of something that a condition cannot say
MOST_FRUITLESS = 2  # inquiries into one signature that may end with nothing
MOST_ALIKE = 2  # conditions of one signature over the very same knobs
MOST_THIN = 2  # conditions of one signature that may rest on a region too small for a full test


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


# Guess a condition for one failure, try to refute it, and guess again until one survives.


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


# A cause: what the runs showed about one group of failures, and no more.


@dataclass(frozen=True)
class Cause:
    fault: Fault
    smallest: Config
    irrelevant: tuple[str, ...]  # knobs that took several values among the failures, and that no term needs
    terms: Terms | None
    failed: int  # runs that satisfy the condition and had this fault; without one, the failures left unexplained
    tested: int  # those and the passes; without a condition, 0
    masked: int  # runs that satisfy the condition and had another fault, which may hide this one
    members: tuple[Config, ...]  # the failures in `seen` that it explains; none if only further runs met it
    cut_short: bool  # the budget ended before the tests did, and perhaps before `smallest` was reached

    @property
    def condition(self) -> str | None:
        return None if self.terms is None else sentence(self.terms)

    def matches(self, config: Config) -> bool:
        """Whether the condition holds. Without one, nothing is claimed of a config that was not seen to fail."""
        if self.terms is None:
            return config == self.smallest or config in self.members
        return holds(self.terms, config)

    def __str__(self) -> str:
        if self.terms is not None:
            return f"{self.condition}: {self.failed} of {self.tested}" + self.cut_short * ", when the budget ended"
        return "the budget ended before a condition was tested" if self.cut_short else "no condition survived testing"


def _given(ledger: Ledger, failures: int, given: int) -> tuple[Config, ...]:
    return tuple(ledger.listed(failures & ~ledger.since(given)))


def explained(moves: Moves, ledger: Ledger, fault: Fault, terms: Terms, given: int) -> Cause:
    inside = ledger.where(*terms)
    own, passes = inside & ledger.ending(fault), inside & ledger.ending(None)
    failures = ledger.listed(own)
    needed = {name for term in terms for name in term.knobs}
    derived = {name for name, found in moves.ranges.items() if found.derived}
    needed |= derived | {source for name in derived & needed for source in moves.partners[name]}
    varied = {name for config in failures for name in moves.differing(failures[0], config)}
    return Cause(
        fault=fault,
        smallest=min(failures, key=moves.rank),
        irrelevant=tuple(name for name in moves.names if name in varied - needed),
        terms=terms,
        failed=len(failures),
        tested=(own | passes).bit_count(),
        masked=(inside & ~own & ~passes & ~ledger.ending(UNKNOWN)).bit_count(),
        members=_given(ledger, own, given),
        cut_short=False,
    )


def unexplained(moves: Moves, ledger: Ledger, fault: Fault, left: int, given: int, *, cut_short: bool) -> Cause:
    """The failures of one signature that no condition covers. Of their knobs nothing is known."""
    failures = ledger.listed(left)
    return Cause(
        fault=fault,
        smallest=min(failures, key=moves.rank),
        irrelevant=(),
        terms=None,
        failed=len(failures),
        tested=0,
        masked=0,
        members=_given(ledger, left, given),
        cut_short=cut_short,
    )


# From all the failures to their causes.


def causes(space: Space, seen: Mapping[Config, Fault], run: Run, *, budget: int) -> list[Cause]:
    """The causes of the failures in `seen`, those that explain most first, in at most `budget` further runs.

    A fault is None for a pass, UNKNOWN for no evidence, or any hashable signature of the failure's kind.
    """
    blame = _Blame(Moves(space, seen), Ledger(seen, run, budget))
    with suppress(Spent):
        blame.investigate()
    return sorted(blame.report(len(seen)), key=lambda cause: (-len(cause.members), cause.condition is None))


class _Blame:
    def __init__(self, moves: Moves, ledger: Ledger) -> None:
        self.moves, self.ledger = moves, ledger
        self.settled: list[Settled] = []
        self.fruitless: dict[Fault, list[Config]] = {}
        self.stale: list[Settled] = []  # settled before a cause that overlaps them was known
        self.taken: Counter[Fault] = Counter()
        self.given = len(ledger.configs)

    def investigate(self) -> None:
        """Every signature gets its smallest config before any gets a condition, which costs three times as much."""
        anchors = [self._shrunk(self._loose(fault)) for fault in self._faults()]
        for anchor in anchors:
            self._inquire(anchor)
        while (faults := list(filter(self._open, self._faults()))) or self.stale:
            if faults:
                self._inquire(self._shrunk(self._fresh(faults[0])))
            else:
                self._review(self.stale[0])

    def _faults(self) -> list[Fault]:
        given = Counter(self.ledger.faults[config] for config in self.ledger.configs[: self.given])
        return sorted(filter(is_failure, dict.fromkeys(self.ledger.faults.values())), key=lambda fault: -given[fault])

    def _standing(self, fault: Fault) -> list[Settled]:
        """A run made for another cause can refute a condition that had settled."""
        own = (settled for settled in self.settled if self.ledger.faults[settled.anchor] == fault)
        return [settled for settled in own if not self.ledger.where(*settled.terms) & self.ledger.ending(None)]

    def _left(self, fault: Fault, standing: list[Settled]) -> int:
        left = self.ledger.ending(fault)
        for settled in standing:
            left &= ~self.ledger.where(*settled.terms)
        return left

    def _loose(self, fault: Fault) -> list[Config]:
        return self.ledger.listed(self._left(fault, self._standing(fault)))

    def _fresh(self, fault: Fault) -> list[Config]:
        """After an inquiry that came to nothing, only the given failure least like its anchor is worth another."""
        if not (tried := self.fruitless.get(fault)):
            return self._loose(fault)
        given = self.ledger.listed(self._left(fault, self._standing(fault)) & ~self.ledger.since(self.given))
        return sorted(given, key=lambda config: self.moves.distance(config, tried[-1]))[-1:]

    def _open(self, fault: Fault) -> bool:
        hopeful = len(self.fruitless.get(fault, [])) < MOST_FRUITLESS and self.taken[fault] < MOST_CAUSES
        return hopeful and bool(self._fresh(fault))

    def _avoiding(self, start: Config) -> Callable[[Config], bool]:
        known = [s.terms for fault in self._faults() for s in self._standing(fault) if not holds(s.terms, start)]
        return lambda config: any(holds(terms, config) for terms in known)

    def _reducible(self, config: Config) -> int:
        return sum(bool(self.moves.simpler(name, config)) for name in self.moves.names)

    def _shrunk(self, failures: list[Config]) -> Config:
        start = min(failures, key=lambda config: (self._reducible(config), self.moves.rank(config)))
        shrinker = Shrinker(self.moves, self.ledger, start, self._avoiding(start))
        if not shrinker.finish():
            raise Spent
        return shrinker.best

    def _inquire(self, anchor: Config) -> None:
        fault = self.ledger.faults[anchor]
        again = anchor in self.fruitless.get(fault, [])
        settled = None if again else Inquiry(self.moves, self.ledger, anchor, self._avoiding(anchor)).settle()
        self.taken[fault] += 1
        if settled is None:
            self.fruitless.setdefault(fault, []).append(anchor)
            return
        shared = self.ledger.where(*settled.terms) & self.ledger.ending(fault)
        self.stale += [old for old in self.settled if old not in self.stale and self.ledger.where(*old.guess) & shared]
        self._keep(settled)

    def _review(self, old: Settled) -> None:
        """Another cause lent it failures, or hid some. Test it again where that one does not reach."""
        fault = self.ledger.faults[old.anchor]
        others = [other for other in self._standing(fault) if other is not old]
        own = self.ledger.listed(self.ledger.where(*old.terms) & self._left(fault, others))
        new = None
        if own:
            anchor = min(own, key=lambda config: self.moves.distance(config, old.anchor))
            inquiry = Inquiry(self.moves, self.ledger, anchor, self._avoiding(anchor))
            inquiry.resume(old)
            new = inquiry.settle()
        self.stale.remove(old)
        self.settled.remove(old)
        if new is not None:
            self._keep(new)

    def _keep(self, settled: Settled) -> None:
        self.settled.append(settled)
        inside = self.ledger.where(*settled.terms) & self.ledger.ending(self.ledger.faults[settled.anchor])
        with suppress(Spent):  # the condition may know a way down that single steps did not find
            self.ledger.ask(self.moves.simplest(min(self.ledger.listed(inside), key=self.moves.rank), settled.terms))

    def _credible(self, fault: Fault) -> list[Settled]:
        standing = self._standing(fault)
        for settled in sorted(standing, key=lambda settled: self.ledger.where(*settled.terms).bit_count()):
            others = [other for other in standing if other is not settled]
            if self._left(fault, others) == self._left(fault, standing):
                standing = others
        left, shapes = self._left(fault, standing), Counter(settled.knobs for settled in standing)
        # Steps along a slope, such as m * n > 4096, are not several causes.
        standing = [settled for settled in standing if shapes[settled.knobs] <= (1 if left else MOST_ALIKE)]
        if fault in self.fruitless:  # beside failures that no condition fits, a term may be one of their accidents
            standing = [s for s in standing if not any(self.ledger.where(*without(s.terms, t)) & left for t in s.terms)]
        thin = sum(settled.thin for settled in standing)
        if thin > MOST_THIN or self._left(fault, standing) or self.taken[fault] > thin + MOST_THIN + 1:
            return [settled for settled in standing if not settled.thin]
        return standing

    def report(self, given: int) -> list[Cause]:
        found = []
        for fault in self._faults():
            credible = self._credible(fault)
            for settled in credible:
                cause = explained(self.moves, self.ledger, fault, settled.terms, given)
                found.append(replace(cause, cut_short=settled in self.stale))
            if left := self._left(fault, credible):
                found.append(unexplained(self.moves, self.ledger, fault, left, given, cut_short=self._open(fault)))
        return found
