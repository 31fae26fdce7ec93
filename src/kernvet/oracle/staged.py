"""A case as the worker is given it, and the judgement of all that its calls did."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.oracle.made import Made
from kernvet.results import Mismatch
from kernvet.runtime.channel import Message
from kernvet.runtime.trees import Arguments, Outputs


@dataclass
class Staged:
    label: str
    made: Made

    @property
    def calls(self) -> list[Arguments]:
        return self.made.runner.calls

    def judge(self, actual: Outputs, reports: Sequence[Message], **rule: Any) -> Comparison:
        comparison = self.made.judge(actual, **rule)
        runner = self.made.runner
        spelled, effects = runner.reference.input_names, runner.effects
        names = {spelled.get(n, n) for at, r in enumerate(reports) for n in r["changed"] if n not in effects[at]}
        found = [Mismatch(f"input {name}", "was overwritten; the reference leaves it alone") for name in sorted(names)]
        if found and comparison.standing is not Standing.OUTSIDE:
            return replace(comparison, standing=Standing.OUTSIDE, mismatches=tuple(found), probe="memory")
        return comparison
