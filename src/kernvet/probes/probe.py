"""What every probe is."""

from collections.abc import Sequence
from typing import Any

from kernvet.core.words import counted
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import Question
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial


class DoesNotApply(Exception):
    """The message says why the probe is skipped."""


class Probe:
    name: str
    noun = "case"
    rests_on_first = False  # if its case on the problem's own inputs cannot be judged, the others are not run
    least = 0  # if set, only so many cases are sure to run; the rest while the probe's effort lasts
    effort = 0.0  # in about seconds of interpreting or compiling

    def names(self, trial: Trial) -> list[str]:
        """Of its cases, most telling first. Raises DoesNotApply."""
        plan = trial.plan(self.name)
        if not plan["names"]:
            raise DoesNotApply(plan["reason"])
        return list(plan["names"])

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        """The fields of the question of this name, or None if there can be no such."""
        return {}

    def question(self, name: str, demands: Demands) -> Question | None:
        manner = self.manner(name, demands)
        return None if manner is None else Question(self.name, name, **manner)

    def questions(self, trial: Trial) -> list[Question]:
        return [q for name in self.names(trial) if (q := self.question(name, trial.rig.demands))]

    def affordable(self, trial: Trial, count: int) -> int:
        """How many of so many cases the size of the problem allows."""
        return count

    def unmet(self, trial: Trial, outcomes: Sequence[Outcome], summary: str) -> str | None:
        """Why the candidate cannot pass, if a flag demanded something that these outcomes do not show."""
        return None

    def held(self, outcomes: Sequence[Outcome]) -> str:
        """What the cases that held have shown."""
        return f"{counted(len(outcomes), self.noun)}; worst error {max(o.score for o in outcomes):.2f} of the allowance"

    def left_out(self, trial: Trial) -> list[str]:
        """Cases that its plan could not afford."""
        return []

    def notes(self, trial: Trial, outcomes: list[Outcome]) -> list[str]:
        return []


def by_load(trial: Trial, count: int, total: float, least: int) -> int:
    """`total` is what all cases may cost, where 1 is the largest problem that is judged as given."""
    return min(count, max(least, int(total / trial.load))) if trial.load else count
