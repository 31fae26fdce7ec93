"""What the probes of interpreted Triton kernels share."""

from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import DoesNotApply, Probe
from kernvet.probes.trial import Trial


class Interpreted(Probe):
    def names(self, trial: Trial) -> list[str]:
        if not trial.launches.programs:
            raise DoesNotApply("no Triton kernel was interpreted")
        return ["own"]

    def notes(self, trial: Trial, outcomes: list[Outcome]) -> list[str]:
        return [note for outcome in outcomes for note in outcome.launches.unchecked]
