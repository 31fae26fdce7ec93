"""What every probe is."""

from kernvet.probes.outcome import Outcome
from kernvet.probes.trial import Trial
from kernvet.problems.suite import Case


class DoesNotApply(Exception):
    """The message says why the probe is skipped."""


class Probe:
    name: str
    own_inputs = False  # whether a failure is on the problem's own inputs, or only makes the candidate fragile

    def cases(self, trial: Trial) -> list[Case]:
        """Raises DoesNotApply."""
        raise NotImplementedError

    def knows(self, name: str) -> bool:
        """Whether a case of this name could exist."""
        return True

    def counted(self, cases: int) -> str:
        """Its cases in a few words, such as "3 draws"."""
        raise NotImplementedError

    def notes(self, trial: Trial, outcomes: list[Outcome]) -> list[str]:
        return []


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
