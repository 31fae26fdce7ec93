"""Is it right when the parameters that start at zero or one have other values, as they do after training?"""

from kernvet.probes.outcome import Outcome
from kernvet.probes.pairing import listed
from kernvet.probes.probe import DoesNotApply, Probe, plural
from kernvet.probes.trial import Trial
from kernvet.problems.suite import Case


class Weights(Probe):
    name = "weights"

    def cases(self, trial: Trial) -> list[Case]:
        if not any(w.constant is not None and w.is_learned and w.kept for w in trial.survey.inventory.weights):
            raise DoesNotApply("no parameter starts constant")
        changes = trial.changes
        if not changes.randomised:
            raise DoesNotApply(f"the candidate holds {listed(changes.left)} in a form that cannot be set")
        return [Case(self.name, "distinct" if changes.by_name else "shared")]

    def knows(self, name: str) -> bool:
        return name in ("distinct", "shared")

    def counted(self, cases: int) -> str:
        return plural(cases, "set") + " of parameters"

    def notes(self, trial: Trial, outcomes: list[Outcome]) -> list[str]:
        left = trial.changes.left
        return [f"{listed(left)} kept the first value: the candidate's own cannot be found or set"] if left else []
