"""Do its results have the distribution of a random reference's, in one call and from call to call?"""

from collections.abc import Sequence

from kernvet.core.case import RANDOM, Case
from kernvet.core.options import Options
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, Probe


class Random(Probe):
    name, noun = RANDOM.probe, "sample"

    def names(self, context: Context) -> Sequence[str]:
        return [RANDOM.name]

    def case(self, name: str, options: Options) -> Case | None:
        return RANDOM if name == RANDOM.name else None

    def held(self, context: Context, outcomes: Sequence[Outcome]) -> str:
        sampled = outcomes[0].sampled
        assert sampled is not None
        return f"{sampled.calls:,} calls have the reference's distribution; a bias of {sampled.bias:.2g} would show"
