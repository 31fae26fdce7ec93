"""Is it right on inputs that are transposed, sliced, channels-last, offset or expanded?"""

from collections.abc import Sequence

from kernvet.core.case import Case
from kernvet.core.options import Options
from kernvet.core.result import Code
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, Probe, by_load

MOST_CASES = 32
TOTAL_LOAD = 12.0  # these cases share one envelope, and cost only their calls
LEAST_CASES = 4
UNALIGNED = "layout: no input was offset by under 16 bytes, which may cost this process its device"


class Layout(Probe):
    name, noun = "layout", "layout"
    least, effort = LEAST_CASES, 6.0

    def case(self, name: str, options: Options) -> Case | None:
        return Case(self.name, name, refusable=True)

    def affordable(self, context: Context, count: int) -> int:
        return by_load(context, min(count, MOST_CASES), TOTAL_LOAD, LEAST_CASES)

    def gaps(self, context: Context, outcomes: Sequence[Outcome]) -> list[tuple[Code, str]]:
        """What the interpreter left open only here, as when a kernel assumes that no stride is 0."""
        found = dict.fromkeys(gap for outcome in outcomes for gap in outcome.launches.unchecked)
        gaps = [(Code.UNSEEN, f"{self.name}: {gap}") for gap in found if gap not in context.launches.unchecked]
        return gaps + [(Code.MACHINE, UNALIGNED)] * any(o.case.name.startswith("aligned-offset") for o in outcomes)
