"""Does the same call give the same answer, again and again, and after a call at other sizes?"""

from collections.abc import Sequence

from kernvet.core.case import AFTER, Case, read_sizes
from kernvet.core.options import Options
from kernvet.core.words import counted
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, Probe

UNORDERED = "it takes a GPU, since the interpreter makes float atomics in one order only"
CALLS = 8  # they share one envelope, so they are cheap; --repeat makes more
INTERPRETED_CALLS = 2  # the interpreter always runs programs in one order, so more would show nothing new


class Repeat(Probe):
    name = "repeat"
    least, effort = 3, 4.0

    def names(self, context: Context) -> Sequence[str]:
        same = f"same:{INTERPRETED_CALLS if context.launches.programs or context.load > 1 else CALLS}"
        return [same, *(context.plan(self.name).names if context.options.holds_to("sizes") else [])]

    def case(self, name: str, options: Options) -> Case | None:
        kind, _, times = name.partition(":")
        if name.startswith(AFTER) and read_sizes(times):
            return Case(self.name, name, fresh=True)
        same = kind == "same" and times.isdecimal() and int(times)
        return Case(self.name, name, own=True, times=int(times)) if same else None

    def held(self, context: Context, outcomes: Sequence[Outcome]) -> str:
        calls = sum(outcome.case.times for outcome in outcomes if outcome.case.own)
        after = sum(not outcome.case.own for outcome in outcomes)
        return counted(calls, "identical call") + (f"; {after} after a call at other sizes" if after else "")

    def unmet(self, context: Context, outcomes: Sequence[Outcome], summary: str) -> str | None:
        return UNORDERED if context.launches.float_atomics else None
