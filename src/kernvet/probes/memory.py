"""Does it write all of its output and nothing else, and read only what the reference reads?"""

from collections.abc import Sequence

from kernvet.core.case import Case
from kernvet.core.options import Options
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Context, Probe

CASES = (
    Case("memory", "poisoned", own=True, poison="nan", conduct="all", fresh=True),
    Case("memory", "guarded", own=True, poison="finite", guarded=True),
    Case("memory", "kept", own=True, conduct="all"),
    Case("memory", "unread", own=True),
    Case("memory", "unread-nan"),
)
SHOWN = {
    "poisoned": "no input overwritten, output fully written",
    "guarded": "guard bands intact",
    "kept": "earlier results safe",
    "unread": "unread regions ignored",
}


class Memory(Probe):
    name = "memory"

    def names(self, context: Context) -> Sequence[str]:
        return ["poisoned", "guarded", "kept", *context.plan(self.name).names]

    def case(self, name: str, options: Options) -> Case | None:
        return next((case for case in CASES if case.name == name), None)

    def held(self, context: Context, outcomes: Sequence[Outcome]) -> str:
        return ", ".join(SHOWN[outcome.case.name] for outcome in outcomes if outcome.case.name in SHOWN)
