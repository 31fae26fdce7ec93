"""Does it treat NaN and infinity as the reference does? Few kernels promise to, so this is asked only on request."""

from kernvet.probes.probe import DoesNotApply, Probe
from kernvet.probes.trial import Trial


class Nonfinite(Probe):
    name, noun = "nonfinite", "kind"

    def names(self, trial: Trial) -> list[str]:
        if not trial.rig.demands.nonfinite:
            raise DoesNotApply("only with --nonfinite")
        return super().names(trial)
