"""What has been run, and the only door to running more: never twice, never past the budget."""

import enum
from collections.abc import Callable, Hashable, Mapping

from kernvet.results import BadInput
from kernvet.space.config import Config


class Unknown(enum.Enum):
    UNKNOWN = "unknown"

    def __repr__(self) -> str:
        return "UNKNOWN"


UNKNOWN = Unknown.UNKNOWN  # skipped, gated or inconclusive: no evidence either way

Fault = Hashable  # None for a pass, UNKNOWN, or the signature of a failure
Run = Callable[[Config], Fault]


def is_failure(fault: Fault) -> bool:
    return fault is not None and fault is not UNKNOWN


class Spent(Exception):
    """The budget ended before a run that was needed."""


class Ledger:
    """Configs in the order of their runs. A set of them is an int, with a bit for each position."""

    def __init__(self, seen: Mapping[Config, Fault], run: Run, budget: int) -> None:
        if budget < 0:
            raise BadInput(f"budget is a count of runs, and cannot be {budget}.")
        self.faults: dict[Config, Fault] = {}
        self.configs: list[Config] = []
        self.runs = 0
        self._run, self._budget = run, budget
        self._by_fault: dict[Fault, int] = {}
        self._by_test: dict[Callable[[Config], bool], tuple[int, int]] = {}
        for config, fault in seen.items():
            self._note(config, fault)

    def _note(self, config: Config, fault: Fault) -> None:
        self._by_fault[fault] = self.ending(fault) | 1 << len(self.configs)
        self.faults[config] = fault
        self.configs.append(config)

    def ask(self, config: Config) -> Fault:
        if config not in self.faults:
            if self.runs == self._budget:
                raise Spent
            self.runs += 1
            self._note(config, self._run(config))
        return self.faults[config]

    def ending(self, fault: Fault) -> int:
        """The runs that ended in this fault."""
        return self._by_fault.get(fault, 0)

    def since(self, position: int) -> int:
        return (1 << len(self.configs)) - (1 << position)

    def where(self, *tests: Callable[[Config], bool]) -> int:
        """The runs of which every test holds. Each test is put to each config once."""
        found = self.since(0)
        for test in tests:
            bits, done = self._by_test.get(test, (0, 0))
            if done < len(self.configs):
                bits |= sum(1 << at for at in range(done, len(self.configs)) if test(self.configs[at]))
                self._by_test[test] = bits, len(self.configs)
            found &= bits
        return found

    def listed(self, bits: int) -> list[Config]:
        return [config for at, config in enumerate(self.configs) if bits >> at & 1]
