"""Does it notice that one late element has changed, or answer from a cache whose key is a few of the values?"""

from collections.abc import Sequence
from typing import Any

from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import Probe
from kernvet.probes.rig import Demands


class Memo(Probe):
    name = "memo"

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        return {"first": {"own": True}, "late": {}, "fixed": {"tentative": True}}.get(name)

    def held(self, outcomes: Sequence[Outcome]) -> str:
        late = any(outcome.case.name != "first" for outcome in outcomes)
        return "right again after one element changed" if late else "only the first draw could be judged"
