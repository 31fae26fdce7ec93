"""Reduce a failing config to the simplest that has the same fault.

The order: knobs count in the order of their declaration, and each knob's values from simplest to most complex.
A step is taken only to a config that is earlier in that order and ends in the very same fault.
"""

import enum
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import combinations, permutations
from typing import Any

from kernvet.core.result import BadInput
from kernvet.space.config import Config
from kernvet.space.knobs import Number
from kernvet.space.moves import Moves

EXHAUSTIVE = 8  # with this many simpler values or fewer, trying all costs about what a search would
FIRST = 3  # of a long range, the values tried before any search: 1, 2 and 3 end most of them
GROUPS = 4  # about one knob in four matters, so a larger group could seldom be reset at once


# What has been run, and the only door to running more: never twice, never past the budget.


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


# The search for a simpler config.


class Shrinker:
    def __init__(
        self, moves: Moves, ledger: Ledger, start: Config, avoid: Callable[[Config], bool] = lambda config: False
    ) -> None:
        """`avoid` marks the configs that another cause explains, so that one cause does not shrink into another."""
        self.moves, self.ledger, self.avoid = moves, ledger, avoid
        self.best, self.fault = start, ledger.faults[start]
        self._searched: set[tuple[tuple[str, ...], Any]] = set()

    def finish(self) -> bool:
        """Shrink until no step is left, and say whether the budget allowed that."""
        try:
            self._reset_groups()
            while self._lower_each() or self._lower_pairs():
                pass
        except Spent:
            return False
        return True

    def step(self, changes: Mapping[str, Any]) -> bool:
        config = self.moves.change(self.best, changes)
        if config is None or self.moves.rank(config) >= self.moves.rank(self.best) or self.avoid(config):
            return False
        if self.ledger.ask(config) != self.fault:
            return False
        self.best = config
        return True

    def _simpler(self, name: str) -> Sequence[Any]:
        return self.moves.simpler(name, self.best)

    def _open(self) -> list[str]:
        return [name for name in self.moves.names if self._simpler(name)]

    def _reset_groups(self) -> None:
        names = self._open()
        size = max(1, round(len(names) / GROUPS))
        for start in range(0, len(names), size):
            self._reset(names[start : start + size])

    def _reset(self, names: list[str]) -> None:
        changes = {name: simpler[0] for name in names if (simpler := self._simpler(name))}
        if changes and not self.step(changes) and len(names) > 1:
            self._reset(names[: len(names) // 2])
            self._reset(names[len(names) // 2 :])

    def _lower_each(self) -> bool:
        """Short ranges go first: once they have settled, the long searches need not be repeated."""
        before = self.best
        for name in sorted(self._open(), key=lambda name: len(self._simpler(name))):
            for other in self.moves.integers:
                if other != name and self._level(name, other):
                    self._lower(name, other)
            self._lower(name)
        return self.best != before

    def _level(self, name: str, other: str) -> bool:
        """Two sizes that are equal, and not by the chance of a short range, may have to stay equal."""
        integer = name in self.moves.integers
        return integer and self.best[name] == self.best[other] and len(self._simpler(name)) > EXHAUSTIVE

    def _lower(self, *names: str) -> None:
        """Give all these knobs one simpler value."""

        def take(value: Any) -> bool:
            return self.step(dict.fromkeys(names, value))

        name, simpler = names[0], self._simpler(names[0])
        knob = self.moves.knob(name, self.best)
        if len(simpler) <= EXHAUSTIVE or not isinstance(knob, Number):
            any(map(take, simpler))
            return
        if (names, self.best[name]) in self._searched and not (take(simpler[0]) or take(simpler[-1])):
            return
        if not any(map(take, simpler[:FIRST])):
            self._descend(name, take)
            any(take(value) for value in knob.favourites if value < self.best[name])
        self._searched.add((names, self.best[name]))

    def _descend(self, name: str, take: Callable[[Any], bool]) -> None:
        """Subtract falling powers of two. Like bisection it finds a threshold, and it also keeps an alignment."""
        for power in reversed(range(len(self._simpler(name)).bit_length())):
            simpler = self._simpler(name)
            if len(simpler) >= 2**power:
                take(simpler[-(2**power)])

    def _lower_pairs(self) -> bool:
        return any(map(self.step, self._pair_steps()))

    def _pair_steps(self) -> Iterator[dict[str, Any]]:
        """Two knobs that hold each other up: through a constraint, or as sizes that the fault compares."""
        for first, second in permutations(self.moves.integers, 2):
            if self.best[first] == self.best[second]:
                yield from ({first: value, second: value} for value in self._simpler(first)[:EXHAUSTIVE])
        for first, second in combinations(self._open(), 2):
            left, right = self._simpler(first), self._simpler(second)
            sizes = first in self.moves.integers and second in self.moves.integers
            if sizes or second in self.moves.partners[first]:
                yield {first: left[0], second: right[0]}
            if sizes:
                yield {first: left[-1], second: right[-1]}
