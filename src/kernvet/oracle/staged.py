"""A case as the worker is given it, and the judgement of all that its calls did."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.oracle.conduct import Conduct
from kernvet.oracle.made import Made
from kernvet.oracle.runner import Runner
from kernvet.runtime import parcels
from kernvet.runtime.channel import CAN_SEAL, Message
from kernvet.runtime.seeding import derive
from kernvet.runtime.trees import Arguments, Outputs

REMEMBERED = 8  # comparisons for each set of answers: replays and other layouts mostly return the same bits
MARKED_BYTES = 2**22  # beside a call on more, a message costs nothing

_comparisons: WeakKeyDictionary[Made, dict[str, Comparison]] = WeakKeyDictionary()


class Unusable(Exception):
    """The reference is not at ease on this case, so it can prove nothing."""


@dataclass
class Staged:
    label: str
    made: Made
    instead: list[Arguments] | None = None  # calls in another form that have the same answers
    before: list[Arguments] = field(default_factory=list)  # calls that come first, and are not judged

    @property
    def runner(self) -> Runner:
        return self.made.runner

    @property
    def calls(self) -> list[Arguments]:
        return self.instead or self.runner.calls

    @cached_property
    def mark(self) -> str | None:
        """Of its inputs, if they are small enough for the judge to keep.

        A file that draws without our seed gives others when a case is made again, and their answers are no evidence.
        """
        storages = [tensor.untyped_storage() for call in self.calls for tensor in call.tensors.values()]
        if not CAN_SEAL or sum(storage.nbytes() for storage in storages) > MARKED_BYTES:
            return None
        return f"{derive([(call.frame, parcels.digest(call.tensors)) for call in self.calls]):x}"

    @cached_property
    def conduct(self) -> Conduct:
        return Conduct(self.runner, self.before)

    def judge(self, actual: Outputs, reports: Sequence[Message], conduct: str | None, **rule: Any) -> Comparison:
        """`conduct` is how much else to hold the calls to: "inputs", "all", or nothing."""
        comparison = self._by_value(actual, rule)
        if comparison.standing is Standing.OUTSIDE:
            return comparison
        if lacking := self.runner.lacking(actual.kinds):
            return replace(comparison, standing=Standing.OUTSIDE, mismatches=tuple(lacking))
        if found := self.conduct.faults(reports, conduct):
            return replace(comparison, standing=Standing.OUTSIDE, mismatches=tuple(found), probe="memory")
        void = self.runner.void(actual.kinds)
        return Comparison(Standing.UNCLEAR, reason=void) if void else comparison

    def _by_value(self, actual: Outputs, rule: Message) -> Comparison:
        bits = parcels.digest(actual.tensors)
        known, key = _comparisons.setdefault(self.made, {}), repr((actual.kinds, bits, rule))
        if key not in known:
            if len(known) >= REMEMBERED:
                del known[next(iter(known))]
            comparison = self.made.judge(actual, **rule)
            known[key] = replace(comparison, digest=bits, allclose=self.made.allclose(actual))
        return known[key]
