"""What the oracle has made of each problem so far. Whatever is dropped is made again when it is asked for."""

import json
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from torch import OutOfMemoryError

from kernvet.backends.devices import Device
from kernvet.contracts.close import dtype_name
from kernvet.core.case import ONLY, Case
from kernvet.core.protocol import Blanks
from kernvet.core.result import BadInput
from kernvet.oracle import failures
from kernvet.oracle.backward import Backward
from kernvet.oracle.cases import Cases
from kernvet.oracle.contracts import only, steps_of
from kernvet.oracle.period import ITEMS, PERIOD_WORK, Period
from kernvet.oracle.probes import MAKERS, limits
from kernvet.oracle.probes.sizes import least
from kernvet.oracle.reference import Reference
from kernvet.oracle.requests import CaseRef, Plan
from kernvet.oracle.sizes.cost import Dry, measure
from kernvet.oracle.sizes.reduction import AS_GIVEN, Budget
from kernvet.oracle.staged import Staged, Unusable
from kernvet.oracle.whole import Whole
from kernvet.problems import steps
from kernvet.problems.pair import Problem
from kernvet.problems.source import Opener, Source

KEPT_BYTES, KEPT_SHARE = 2**31, 1 / 16  # at most, and of the room on a GPU
BYTES_AN_ELEMENT = 128  # that a case and its envelopes hold, for each element of its inputs and outputs
SHARED_BYTES_AN_ELEMENT = 16  # where it has only its inputs to itself, and for a model's weights
LEAST_BYTES = 2**19
IN_USE = 4  # the latest: a case, the one before it, and the problem at the sizes of each

Kept = TypeVar("Kept", Cases, Staged)
_SORTED = json.JSONEncoder(sort_keys=True, check_circular=False)
KEPT_PROBLEMS = 3  # each holds a model and its draws


# A case with only some of its steps.


def sequence(staged: Staged) -> list[tuple[int, str]]:
    """The number and method of each step; none if the case is no sequence that can be shortened."""
    if not staged.runner.reference.stepped or isinstance(staged.runner, Backward):
        return []
    return [(number, step.method) for number, step in steps_of(staged.calls[0])]


def with_steps(cases: Cases, whole: Staged, spelled: str) -> Staged:
    """Raises Unusable unless the reference accepts the shorter sequence."""
    chosen, runner = steps.read(spelled), whole.runner
    if not chosen or not set(chosen) <= set(sequence(whole)):
        has = steps.spell(sequence(whole)) or "none"
        raise BadInput(f"--case {whole.made.case.id} has no steps {spelled}. It has: {has}.")
    numbers = [number for number, _ in chosen]
    shorter = type(runner)(runner.reference, [only(runner.calls[0], numbers)], runner.weights)
    made = cases.vetted(whole.made.case, [(whole.label, shorter)], finite=whole.made.case.probe != "nonfinite").made
    return replace(whole, made=made, instead=whole.instead and [only(whole.instead[0], numbers)])


# Keeps cases and their envelopes for the next candidate, within a bound on their bytes.


class Keep:
    def __init__(self, most: float = KEPT_BYTES) -> None:
        self._most = most
        self._held: OrderedDict[str, tuple[Any, int, str]] = OrderedDict()
        self._bytes = 0

    def get(self, problem: str, key: str, make: Callable[[], Kept]) -> Kept:
        """That a case is unusable is kept too."""
        if key not in self._held:
            while self._bytes > self._most:
                self._bytes -= self._held.pop(self._least_useful(problem))[1]
            try:
                made = make()
                self._held[key] = made, LEAST_BYTES + _bytes(made), problem
            except Unusable as unusable:
                if isinstance(unusable.__context__, OutOfMemoryError):  # the next candidate may leave more
                    raise unusable.__context__ from None
                self._held[key] = str(unusable), 0, problem
            self._bytes += self._held[key][1]
        self._held.move_to_end(key)
        if isinstance(found := self._held[key][0], str):
            raise Unusable(found)
        return found

    def _least_useful(self, problem: str) -> str:
        """Candidates ask for a problem's cases in one order, so its oldest is the one that is needed next."""
        keys = list(self._held)
        others = (key for key in keys if self._held[key][2] != problem)
        return next(others, keys[max(0, len(keys) - 1 - IN_USE)])


def _bytes(kept: Cases | Staged) -> int:
    if isinstance(kept, Cases):
        tensors = [*kept.reference.weights, *kept.reference.draw(0).tensors.values()]
        return SHARED_BYTES_AN_ELEMENT * sum(tensor.numel() for tensor in tensors)
    inputs = sum(tensor.numel() for call in (*kept.before, *kept.calls) for tensor in call.tensors.values())
    if kept.made.grounds.first and kept.runner is kept.made.grounds.first.runner:
        return SHARED_BYTES_AN_ELEMENT * inputs
    return BYTES_AN_ELEMENT * (inputs + sum(tensor.numel() for tensor in kept.made.own.tensors.values()))


class Store:
    def __init__(self, device: Device, opener: Opener) -> None:
        self._device, self._open = device, opener
        self.latest = Problem("")  # that was opened, for a failure's account
        self._budgets: dict[str, Budget] = {}
        self._cases: dict[str, Cases] = {}
        self._plans: dict[str, Plan] = {}
        self._kept = Keep(min(KEPT_BYTES, KEPT_SHARE * device.room()))
        self._secret = "", Keep()  # the latest such draw alone
        self._whole: dict[str, Whole] = {}

    def noted(self, problem: Problem) -> Problem:
        self.latest = problem
        return problem

    def source(self, problem: Problem, *, anew: bool = False) -> Source:
        known = None if anew else self._cases.get(_key(problem))
        return known.reference.source if known else self._open(self.noted(problem))

    def plan(self, problem: Problem, probe: str) -> Plan:
        if (key := _key(problem, probe)) not in self._plans:
            self._plans[key] = MAKERS[probe].plan(self.cases(problem), probe)
        return self._plans[key]

    def budget(self, problem: Problem) -> Budget:
        if (key := _key(problem)) not in self._budgets:
            with failures.as_written():
                self._budgets[key] = Budget(self.noted(problem), self._device, self._open)
        return self._budgets[key]

    def whole(self, problem: Problem) -> Whole:
        if (key := _key(problem)) not in self._whole:
            self._whole = {}  # one is as much as should be held
            self._whole[key] = Whole(self.noted(problem), self.budget(problem), lambda cut: self.cases(problem.at(cut)))
        return self._whole[key]

    def blanks(self, problem: Problem) -> Blanks:
        with Dry({}):
            drawn = self.source(problem, anew=True).sample()
        return Blanks(drawn.frame, {n: (dtype_name(t.dtype), t.shape, t.stride()) for n, t in drawn.tensors.items()})

    def elements(self, problem: Problem) -> tuple[int, int]:
        """Of its largest input, and of all that making the inputs takes from NumPy or from lists."""
        with Dry({}) as dry:
            tensors = self.source(problem, anew=True).sample().tensors.values()
        real = dry.lifted + sum(tensor.numel() for tensor in tensors if not tensor.is_meta)
        return max([0, *(tensor.numel() for tensor in tensors)]), real

    def period(self, problem: Problem, sizes: Mapping[str, int]) -> Period:
        """Raises Unusable."""
        large, axes = problem.at(sizes), [axis for axis in self.cases(problem).sizing.axes if axis.leading]
        if not axes:
            raise Unusable("it has no batch to repeat")
        batch = sizes.get(axes[0].names[0], axes[0].given)

        def at(items: int) -> Problem:
            return large.at(axes[0].at(items))

        if not (items := next((n for n in ITEMS if 2 * n < batch and self._costs(at(n), PERIOD_WORK)), 0)):
            raise Unusable("a few of its items are too large already")

        def trials() -> Iterator[Cases]:
            """With the other sizes as they are; and with the whole batch, which a position in it may turn on."""
            yield self.cases(at(2 * items + 1))
            narrow = problem.at(least(self.cases(problem).sizing) | axes[0].at(batch))
            if not self._costs(narrow, AS_GIVEN):
                raise Unusable("the reference cannot be tried on the whole batch")
            yield self.cases(narrow)

        return Period(self.cases(at(items)), trials, self.blanks(large), axes[0].names, batch, items)

    def _costs(self, problem: Problem, most: float) -> bool:
        """Whether the reference runs, and within so much work."""
        found = measure(self._open, problem, most, self._device.reference_device)
        return found is not None and found.work <= most

    def cases(self, problem: Problem) -> Cases:
        if (key := _key(problem)) not in self._cases:
            self._cases = dict(list(self._cases.items())[1 - KEPT_PROBLEMS :])
            with failures.as_written():
                reference = Reference(self.noted(problem), self._device.reference_device, self._open)
            self._cases[key] = Cases(reference, self._device)
        cases = self._cases[key]
        cases.reference.source.activate()
        return cases

    def resized(self, problem: Problem, case: Case) -> Cases:
        cases = self.cases(problem)
        if not case.constants:
            return cases
        resized = self._kept.get(_key(problem), _key(problem, case.constants), lambda: cases.resized(case))
        resized.reference.source.activate()
        return resized

    def staged(self, ref: CaseRef) -> Staged:
        whole, shortened, spelled = ref.case.partition(ONLY)
        case = Case.parse(whole)
        cases = self.resized(ref.problem, case)
        make = partial(MAKERS[case.probe].make, cases, case, ref.variant)
        if case.limit and case.backward and not case.constants:
            make = partial(limits.under, self.staged(replace(ref, case="gradients/own")), case)
        if shortened:
            make = partial(with_steps, cases, self.staged(replace(ref, case=whole)), spelled)
        if case.is_secret and whole != self._secret[0]:
            self._secret = whole, Keep()
        kept = self._secret[1] if case.is_secret else self._kept
        return kept.get(_key(ref.problem), _key(ref.problem, ref.case, repr(ref.variant)), make)


def _key(problem: Problem, *parts: object) -> str:
    return _SORTED.encode([vars(problem), *parts])
