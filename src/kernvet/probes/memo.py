"""Does it notice that one late element has changed, or answer from a cache whose key is a few of the values?"""

from collections.abc import Sequence

from kernvet.core.case import Case
from kernvet.core.options import Options
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, Probe

NAMES = ("first", "late", "fixed")


class Memo(Probe):
    name = "memo"

    def case(self, name: str, options: Options) -> Case | None:
        return Case(self.name, name, own=name == "first", tentative=name == "fixed") if name in NAMES else None

    def held(self, context: Context, outcomes: Sequence[Outcome]) -> str:
        late = any(outcome.case.name != "first" for outcome in outcomes)
        return "right again after one element changed" if late else "only the first draw could be judged"
