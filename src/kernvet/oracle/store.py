"""What the oracle has made of each problem so far. Whatever is dropped is made again when a verb asks."""

import json
from functools import partial
from typing import Any

from kernvet.oracle import failures, shortening
from kernvet.oracle.cases import Cases, Variant
from kernvet.oracle.keep import Keep
from kernvet.oracle.makers import MAKERS
from kernvet.oracle.reference import Reference
from kernvet.oracle.sizes.budget import Budget
from kernvet.oracle.staged import Staged
from kernvet.oracle.whole import Whole
from kernvet.problems.files import ProblemFile, load_problem
from kernvet.problems.pair import Case, Problem
from kernvet.problems.steps import ONLY
from kernvet.runtime.channel import Message
from kernvet.runtime.devices import Device

_SORTED = json.JSONEncoder(sort_keys=True, check_circular=False)
KEPT_PROBLEMS = 3  # each holds a model and its draws


class Store:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.path = ""  # of the last problem that was loaded, for a failure's account
        self._budgets: dict[str, Budget] = {}
        self._cases: dict[str, Cases] = {}
        self._plans: dict[str, Message] = {}
        self._kept = Keep()
        self._whole: dict[str, Whole] = {}

    def file(self, fields: Message) -> ProblemFile:
        known = self._cases.get(_key(fields))
        return known.reference.file if known else load_problem(self.problem(fields))

    def plan(self, fields: Message, probe: str) -> Message:
        if (key := _key(fields, probe)) not in self._plans:
            self._plans[key] = MAKERS[probe].plan(self.cases(fields), probe)
        return self._plans[key]

    def budget(self, fields: Message) -> Budget:
        if _key(fields) not in self._budgets:
            with failures.as_written():
                self._budgets[_key(fields)] = Budget(self.problem(fields), self._device)
        return self._budgets[_key(fields)]

    def whole(self, fields: Message) -> Whole:
        if _key(fields) not in self._whole:
            self._whole, budget = {}, self.budget(fields)  # one is as much as should be held
            ((name, rows),), problem = budget.chunk().items(), self.problem(fields)
            small = self.cases(problem.at({name: rows}).to_json())
            self._whole[_key(fields)] = Whole(problem, small, rows, budget.reduction.given[name])
        return self._whole[_key(fields)]

    def problem(self, fields: Message) -> Problem:
        self.path = fields["path"]
        return Problem(**fields)

    def cases(self, fields: Message) -> Cases:
        if (key := _key(fields)) not in self._cases:
            self._cases = dict(list(self._cases.items())[1 - KEPT_PROBLEMS :])
            with failures.as_written():
                reference = Reference(self.problem(fields), self._device.reference_device)
            self._cases[key] = Cases(reference, self._device)
        cases = self._cases[key]
        cases.reference.file.activate()
        return cases

    def resized(self, problem: Message, case: Case) -> Cases:
        cases = self.cases(problem)
        if not case.sizes:
            return cases
        resized = self._kept.get(_key(problem), _key(problem, case.sizes), lambda: cases.resized(case))
        resized.reference.file.activate()
        return resized

    def staged(self, problem: Message, name: str, variant: Message) -> Staged:
        whole, shortened, steps = name.partition(ONLY)
        case = Case.parse(whole)
        cases = self.resized(problem, case)
        make = partial(MAKERS[case.probe].make, cases, case, Variant(**variant))
        if shortened:
            make = partial(shortening.shortened, cases, self.staged(problem, whole, variant), steps)
        return self._kept.get(_key(problem), _key(problem, name, variant), make)


def _key(*parts: Any) -> str:
    return _SORTED.encode(parts)
