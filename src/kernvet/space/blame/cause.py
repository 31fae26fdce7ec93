"""A cause: what the runs showed about one group of failures, and no more."""

from dataclasses import dataclass

from kernvet.space.config import Config
from kernvet.space.shrinking.conditions import Terms, holds, sentence
from kernvet.space.shrinking.ledger import UNKNOWN, Fault, Ledger
from kernvet.space.shrinking.moves import Moves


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
