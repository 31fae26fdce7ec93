"""Is it right on fresh draws of the problem's own inputs? The very first call counts: nothing warms up before it."""

from collections.abc import Sequence
from dataclasses import replace

from kernvet.core.case import FIRST, PARTS, Case
from kernvet.core.options import Options
from kernvet.probes.probe import Context, Probe

DRAWS = 3  # each costs an envelope, and the other probes draw again
HEAVY_DRAWS = 2  # two still tell a marginal element from chance, and show a result kept from the call before


class Given(Probe):
    name, noun = "given", "draw"
    tells_gaps = True

    def names(self, context: Context) -> Sequence[str]:
        draws = 1 if not context.survey.redraws else DRAWS if context.load <= 1 else HEAVY_DRAWS
        last = context.secret_draw if context.secret_draw and draws > 1 else draws - 1
        return [str(number) for number in (*range(draws - 1), last)]

    def case(self, name: str, options: Options) -> Case | None:
        case = replace(FIRST, name=(draw := name.removeprefix(PARTS)))
        return None if not draw.isdecimal() else case if draw == name else case.in_parts()
