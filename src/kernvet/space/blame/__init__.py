"""Group many failures into few causes, each with its smallest config and a condition tested by further runs."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from kernvet.space.blame.inquiry import Inquiry, Settled
from kernvet.space.conditions import Terms, holds, sentence, without
from kernvet.space.config import Config
from kernvet.space.moves import Moves
from kernvet.space.shrink import UNKNOWN, Fault, Ledger, Run, Shrinker, Spent, is_failure
from kernvet.space.space import Space

__all__ = ["UNKNOWN", "Cause", "Fault", "causes"]

MOST_CAUSES = 5  # of one signature: more are the pieces of something that a condition cannot say
MOST_FRUITLESS = 2  # inquiries into one signature that may end with nothing
MOST_ALIKE = 2  # conditions of one signature over the very same knobs
MOST_THIN = 2  # conditions of one signature that may rest on a region too small for a full test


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
