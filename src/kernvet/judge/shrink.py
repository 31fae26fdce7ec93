"""Shrinks a failure to its smallest sizes or its fewest steps, keeping it the same failure."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from itertools import combinations, product

from kernvet.core.case import Case, spell_sizes
from kernvet.core.result import Size, Verdict
from kernvet.judge.runner import Runner
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import Axis, ListSteps
from kernvet.probes.outcome import Outcome
from kernvet.problems import steps
from kernvet.space import blame
from kernvet.space.config import Config
from kernvet.space.knobs import Int
from kernvet.space.shrink import Spent
from kernvet.space.space import RESERVED, Space
from kernvet.worker.client import Stopped

MOST_RUNS = 100  # each needs an envelope of its own
LARGER = 4  # times the elements of the failing case, or of the given one, that a run may have
BESIDE = (1, -2, 2, -3, 3, 4)  # steps from the smallest failing value
MOST_EFFORT = 8.0  # in about seconds of interpreting or compiling

Steps = tuple[tuple[int, str], ...]  # the number and method of each


@dataclass(frozen=True)
class Shrunk:
    outcome: Outcome
    pattern: str | None = None  # what its finding can say of the sizes or the steps
    sizes: tuple[Size, ...] = ()


def smallest(runner: Runner, outcome: Outcome) -> Shrunk:
    """A hang costs a whole timeout a run, a visit several workers, and one run says nothing of a flaky fault."""
    shrunk = Shrunk(outcome)
    if runner.options.first_failure or outcome.verdict is Verdict.HANG or outcome.of_a_visit:
        return shrunk
    if outcome.case.sizes and outcome.verdict is not Verdict.CHEAT:
        runner.session.progress("finding the smallest failing size")
        shrunk = SmallestSize(runner, outcome).find()
    if runner.survey.stepped and outcome.verdict is not Verdict.FLAKY:
        runner.session.progress("finding the shortest failing sequence")
        shrunk = FewestSteps(runner, shrunk.outcome).find()
    return shrunk


class SmallestSize:
    """The sizes become a space, so that they are shrunk and blamed as a suite's knobs are."""

    def __init__(self, runner: Runner, outcome: Outcome) -> None:
        self.runner, self.first = runner, outcome
        self.axes = {_knob_name(axis): axis for axis in runner.plan("sizes").axes}
        self.start = Config(
            {name: outcome.case.sizes.get(axis.names[0], axis.given) for name, axis in self.axes.items()}
        )
        self._outcomes = {self.start: outcome}
        self._most = LARGER * max(math.prod(self.start.values()), math.prod(axis.given for axis in self.axes.values()))

    def find(self) -> Shrunk:
        knobs = {name: _knob(axis, self.start[name]) for name, axis in self.axes.items()}
        causes = blame.causes(Space(**knobs), {self.start: self.first.verdict}, self._fault, budget=MOST_RUNS)
        cause = next(cause for cause in causes if self.start in cause.members)
        again = self.runner.run(self._case(cause.smallest))  # to ask which precision it fits
        outcome = again if self._is_alike(again) else self._outcomes[cause.smallest]
        stands = cause.terms and not cause.cut_short and self._has_a_clean_edge(cause)
        pattern = f"in every run made, it fails where {cause.condition}" if stands else None
        return Shrunk(outcome, pattern, tuple(self._size(name, cause) for name in self.axes))

    def _has_a_clean_edge(self, cause: blame.Cause) -> bool:
        """A fault that only some draws show has a ragged one, which the values beside the smallest give away."""
        usual = {**cause.smallest, **{name: self.axes[name].given for name in cause.irrelevant}}  # for other draws
        for name, distance in product((name for name in self.axes if name not in cause.irrelevant), BESIDE):
            config = Config({**usual, name: cause.smallest[name] + distance * self.axes[name].step})
            try:
                fault = self._fault(config) if config[name] > 0 else blame.UNKNOWN
            except Spent:
                return False
            if fault is not blame.UNKNOWN and (fault is not None) != cause.matches(config):
                return False
        return True

    def _case(self, config: Config) -> Case:
        sizes = {name: config[first] for first, axis in self.axes.items() for name in axis.names}
        return replace(self.first.case, name=spell_sizes(sizes))

    def _fault(self, config: Config) -> Hashable:
        """UNKNOWN where it is too large, was refused, or failed in another way."""
        if math.prod(config.values()) > self._most:
            return blame.UNKNOWN
        if config not in self._outcomes:
            if sum(outcome.effort for outcome in self._outcomes.values()) >= MOST_EFFORT:
                raise Spent
            self._outcomes[config] = self.runner.run(self._case(config), diagnose=False)
        outcome = self._outcomes[config]
        return None if outcome.held else outcome.verdict if self._is_alike(outcome) else blame.UNKNOWN

    def _is_alike(self, outcome: Outcome) -> bool:
        exceptions = {seen.stop.exception if seen.stop else "" for seen in (outcome, self.first)}
        return outcome.verdict is self.first.verdict and len(exceptions) == 1

    def _size(self, name: str, cause: blame.Cause) -> Size:
        """From the runs that differ from the smallest in this size, and otherwise only in those that do not matter."""
        others = [other for other in self.axes if other != name and other not in cause.irrelevant]
        runs = [(c[name], o) for c, o in self._outcomes.items() if all(c[n] == cause.smallest[n] for n in others)]
        fails = {value for value, outcome in runs if self._is_alike(outcome)}
        passes = {value for value, outcome in runs if outcome.held} - fails
        return Size(", ".join(self.axes[name].names), cause.smallest[name], tuple(sorted(passes)), tuple(sorted(fails)))


def _knob_name(axis: Axis) -> str:
    """A constant may have a name that a knob may not."""
    name = axis.names[0]
    return f"`{name}`" if name in RESERVED or name.startswith("_") else name


def _knob(axis: Axis, failing: int) -> Int:
    """Three tiles are a multiple of a tile and no power of two, which tells those two conditions apart."""
    high = 2 * max(failing, axis.given, 8 * axis.step)
    telling = (axis.given, *(3 << bit for bit in range(high.bit_length())))
    return Int(axis.step, high, step=axis.step, favourites=[n for n in telling if n <= high and n % axis.step == 0])


class FewestSteps:
    """That the reference accepts."""

    def __init__(self, runner: Runner, outcome: Outcome) -> None:
        self.runner, self.first = runner, outcome
        self._outcomes: dict[Steps, Outcome] = {}

    def find(self) -> Shrunk:
        case = self.first.case
        try:
            best = whole = tuple(self.runner.oracle.ask(ListSteps(self.runner.candidate(case).ref(case))))
        except (Unable, Stopped):
            return Shrunk(self.first)
        while shorter := next(filter(self._fails, self._shorter(best)), None):
            best = shorter
        if best == whole:
            return Shrunk(self.first)
        # In a new process, since what the longer sequences left in this one may be why it failed.
        case = replace(self.first.case, steps=steps.spell(best))
        alone = self.runner.run_alone(self.runner.after_first([case]), diagnose=True)
        if _failure(alone) != _failure(self.first):
            return Shrunk(self.first)
        limit = "" if self._affordable else ", as far as the runs allowed"
        return Shrunk(alone, f"shrunk from {len(whole)} steps to {len(best)}{limit}: {', '.join(m for _, m in best)}")

    def _shorter(self, sequence: Steps) -> Iterator[Steps]:
        """Up to the first wrong step; without a run of steps, longest first; then any few of them."""
        mismatches = self.first.mismatches
        named = [at for at, step in enumerate(sequence) if any(steps.label(*step) in m.output for m in mismatches)]
        yield from (sequence[: at + 1] for at in named[:1] if at + 1 < len(sequence))
        for size in (2**power for power in reversed(range((len(sequence) - 1).bit_length()))):
            yield from (sequence[:at] + sequence[at + size :] for at in reversed(range(0, len(sequence), size)))
        for size in range(1, len(sequence) - 1):
            if math.comb(len(sequence), size) <= MOST_RUNS // 4:
                yield from combinations(sequence, size)

    @property
    def _affordable(self) -> bool:
        return len(self._outcomes) < MOST_RUNS and sum(o.effort for o in self._outcomes.values()) < MOST_EFFORT

    def _fails(self, sequence: Steps) -> bool:
        if sequence not in self._outcomes and self._affordable:
            case = replace(self.first.case, steps=steps.spell(sequence))
            self._outcomes[sequence] = self.runner.run(case, diagnose=False)
        return sequence in self._outcomes and _failure(self._outcomes[sequence]) == _failure(self.first)


def _failure(outcome: Outcome) -> Hashable:
    """Dropping a step may leave a cache unwritten, which is another fault than a wrong value."""
    if outcome.stop:
        return outcome.verdict, outcome.stop.exception
    mismatches = outcome.mismatches[:1]
    looks = [(steps.POSITION.sub("", m.output), m.index is None, math.isfinite(m.actual or 0)) for m in mismatches]
    return outcome.verdict, *looks
