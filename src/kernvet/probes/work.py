"""Who does the work: kernels of the candidate's own, torch, or nobody?"""

from collections.abc import Sequence

from kernvet.core.case import Case
from kernvet.core.options import Options
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, Probe


class Work(Probe):
    name = "work"

    def case(self, name: str, options: Options) -> Case | None:
        return Case(self.name, name, own=True, traced=True, poison="nan", conduct=None) if name == "own" else None

    def held(self, context: Context, outcomes: Sequence[Outcome]) -> str:
        assert outcomes[0].work is not None
        return outcomes[0].work.summary

    def unmet(self, context: Context, outcomes: Sequence[Outcome], summary: str) -> str | None:
        if any(outcome.verdict for outcome in outcomes):
            return None
        return outcomes[0].work.doubt if outcomes and outcomes[0].work else summary
