"""The user's functions of a config: constraints and dependent knobs, and the search that satisfies them.

They are run on partial configs. Reading a knob that has no value yet raises `Unset`, which tells a search what to
choose next; the knobs that were read tell it what to blame.
"""

import itertools
import linecache
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from kernvet.core.result import BadInput
from kernvet.space.config import key_of, phrase
from kernvet.space.knobs import Choice, Derived, Dice, Empty, Int, Knob, is_number

_attribute = object.__getattribute__

BRANCH_STEPS = 4  # working out a knob takes about as long as trying this many of its values
LIKELY_DRAWS = 16  # before landmarks are tried, so that a rule such as `d % 4 == 0` leaves the draws their variety
WIDE_DRAWS = 256  # stand in for the values of a knob that has too many to list
LISTED = 2**16  # an Int with up to this many values is searched in full


class Unset(BaseException):  # not an Exception, so that a user's `except Exception` lets it through
    def __init__(self, name: str) -> None:
        self.name = name


class Failed(BadInput):
    """A user's function raised, having read the values `given`."""

    given: dict[str, Any]


class View(Mapping[str, Any]):
    """A partial config that notes what is read from it."""

    __slots__ = ("_state",)

    def __init__(self, names: Collection[str], values: Mapping[str, Any], read: set[str]) -> None:
        self._state = names, values, read

    def __getitem__(self, name: str) -> Any:
        names, values, read = _attribute(self, "_state")
        if name not in names:
            raise KeyError(name)
        if name not in values:
            raise Unset(name)
        read.add(name)
        return values[name]

    def __getattribute__(self, name: str) -> Any:  # a search spends its time here, and `__getattr__` is far slower
        names, values, read = _attribute(self, "_state")
        if name not in names:
            return _attribute(self, name)
        if name not in values:
            raise Unset(name)
        read.add(name)
        return values[name]

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"there is no knob {name!r}. The knobs are: {', '.join(self._state[0])}")

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._state[0]))  # so that the order of the knobs decides no draw

    def __len__(self) -> int:
        return len(self._state[0])

    def _of(self, names: Collection[str]) -> "View":  # underscored like all else here: other names are knobs'
        return View(names, *self._state[1:])


@dataclass(frozen=True, eq=False)
class Rule:
    """A function of a config. `kind` is "where", "narrow", or for a dependent knob "knob NAME"."""

    kind: str
    function: Callable[[Any], Any]
    place: str

    def __str__(self) -> str:
        return f"{self.kind} at {self.place}"

    def source(self) -> str:
        """Its first line, if the file can be read."""
        file, _, line = self.place.rpartition(":")
        return linecache.getline(file, int(line)).strip() if line.isdigit() else ""

    def __call__(self, view: View) -> Any:
        try:
            return self.function(view)
        except Empty:
            raise
        except Exception as error:
            _, values, read = view._state
            given = {name: values[name] for name in sorted(read)}
            cause = str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}"
            failure = Failed(f"{self} failed{f' with {phrase(given)}' if given else ''}: {cause}")
            failure.given = given
            raise failure from error


class Domain:
    """What is read of a `Space` below it."""

    knobs: Mapping[str, Knob | Rule]  # in the order written. A dependent knob is a `Rule`
    rules: tuple[Rule, ...]  # its `where` and `narrow` predicates


def place_of(function: Callable[..., Any]) -> str:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def is_dependent(value: Any) -> bool:
    return callable(value) and not isinstance(value, type)


def as_knob(name: str, value: Any) -> Knob | Rule:
    """A keyword of `Space`: a knob, a function that returns one, or a fixed value."""
    if isinstance(value, Knob | Rule):
        return value
    if is_dependent(value):
        return Rule(f"knob {name}", value, place_of(value))
    if isinstance(value, list | dict | set | range):
        raise BadInput(f"{name}={value!r} is not a knob. Write {name}=kv.Choice({value!r}).")
    return Choice([value])


def resolve(knob: Knob | Rule, view: View) -> Knob | None:
    """The knob as it is beside the values in `view`; None if it has no value there."""
    if isinstance(knob, Knob):
        return knob
    try:
        found = knob(view)
    except Empty:
        return None
    return found if isinstance(found, Knob) else Derived([found])


# Finds values that satisfy a space's rules, in counted steps.
#
# The search is depth first, over the knobs in the order in which the rules read them, and jumps back to the last knob
# that a failure depended on. So the knob read last gives way first, and a knob that no rule reads is never touched.


Goal = Rule | str  # a constraint to satisfy, or a knob to give a value
Options = Callable[[str, Knob, Mapping[str, Any]], Iterable[Any]]  # what to try for a knob, given the values so far
Excused = Callable[[Failed], bool]  # whether a failure only means that the values read are invalid: see `Guards`
Values = Callable[[Knob, Dice, Mapping[str, Any]], Iterable[Any]]


class _Spent(Exception):
    pass


@dataclass
class Outcome:
    values: dict[str, Any] | None = None  # for the knobs that the goals needed; None if none were found
    touched: set[str] = field(default_factory=set)  # every knob that was tried
    blamed: dict[Rule, None] = field(default_factory=dict)  # every rule that refused something, in order
    gave_up: bool = False
    ranged: bool = False  # whether a number was among them, so that other values are left to try

    @property
    def proved(self) -> bool:
        """For a failure: whether no more effort could help."""
        return not (self.ranged or self.gave_up)


class Search:
    def __init__(
        self, knobs: Mapping[str, Knob | Rule], options: Options, steps: int, excused: Excused | None = None
    ) -> None:
        self.knobs, self.options, self.steps, self.excused = knobs, options, steps, excused
        self.values: dict[str, Any] = {}
        self.outcome = Outcome()

    def run(self, goals: Sequence[Goal]) -> Outcome:
        try:
            if self._extend(goals, 0) is None:
                self.outcome.values = self.values
        except _Spent:
            self.outcome.gave_up = True
        return self.outcome

    def _extend(self, goals: Sequence[Goal], start: int) -> set[str] | None:
        """Meets the goals from `start` on. If it cannot, returns the knobs whose values are the reason."""
        for place in range(start, len(goals)):
            goal, read = goals[place], set[str]()
            if isinstance(goal, str):
                if goal not in self.values:
                    return self._branch(goal, goals, place)
                continue
            try:
                held = goal(View(self.knobs, self.values, read))
            except Unset as unset:
                name = unset.name
            except Failed as failure:
                return self._excuse(failure)
            else:
                if held:
                    continue
                self.outcome.blamed[goal] = None
                return read
            return self._branch(name, goals, place)
        return None

    def _branch(self, wanted: str, goals: Sequence[Goal], place: int) -> set[str] | None:
        try:
            name, knob, reasons = first_ready(self.knobs, self.values, wanted)
        except Failed as failure:
            return self._excuse(failure)
        self.outcome.touched.add(name)
        self.outcome.ranged |= knob is not None and bool(knob.ends)
        if knob is None and isinstance(rule := self.knobs[name], Rule):
            self.outcome.blamed[rule] = None
            return reasons
        assert knob is not None
        self._spend(BRANCH_STEPS)
        for value in self.options(name, knob, self.values):
            self._spend(knob.cost)
            self.values[name] = value
            conflict = self._extend(goals, place)
            if conflict is None:
                return None
            del self.values[name]
            if name not in conflict:
                return conflict
            reasons |= conflict - {name}
        return reasons

    def _excuse(self, failure: Failed) -> set[str]:
        if self.excused is None or not self.excused(failure):
            raise failure
        return set(failure.given)

    def _spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise _Spent


def first_ready(
    knobs: Mapping[str, Knob | Rule], values: Mapping[str, Any], name: str
) -> tuple[str, Knob | None, set[str]]:
    """`name`, or the unset knob that it waits for: its name, the knob as it is here, and the knobs that shaped it."""
    chain = [name]
    while True:
        read: set[str] = set()
        try:
            return chain[-1], resolve(knobs[chain[-1]], View(knobs, values, read)), read
        except Unset as unset:
            if unset.name in chain:
                circle = " -> ".join([*chain[chain.index(unset.name) :], unset.name])
                raise BadInput(f"{knobs[unset.name]} depends on itself: {circle}.") from None
            chain.append(unset.name)


def apart(goals: Sequence[Goal], solve: Callable[[Sequence[Goal]], Outcome]) -> Outcome:
    """Solves goals that share no knob separately, so that a hard one neither slows nor moves the others."""
    groups: list[tuple[list[int], Outcome]] = []
    for place in range(len(goals)):
        members = [place]
        while True:
            outcome = solve([goals[member] for member in members])
            if outcome.values is None:
                return outcome
            joined = [group for group in groups if group[1].touched & outcome.touched]
            if not joined:
                break
            groups = [group for group in groups if group not in joined]
            members = sorted(members + [member for group in joined for member in group[0]])
        groups.append((members, outcome))
    values = {name: value for _, outcome in groups for name, value in (outcome.values or {}).items()}
    return Outcome(values, set[str]().union(*(outcome.touched for _, outcome in groups)))


# Which values a search tries for a knob, and for how long: a few likely ones first, then all that it can afford.


def likely(knob: Knob, dice: Dice, others: Mapping[str, Any]) -> Iterator[Any]:
    yield from knob.preferred(dice, LIKELY_DRAWS)
    if not isinstance(knob, Choice):
        yield from knob.favourites
        yield from _turned(knob.landmarks, dice)
        yield from (knob.nearest(value) for value in others.values() if is_number(value) and value in knob)


def extreme(knob: Knob, dice: Dice, others: Mapping[str, Any]) -> Iterable[Any]:
    """Simplest first, which is where a limit on a sum or a product of many knobs is met."""
    return knob.ordered if isinstance(knob, Choice) else (*knob.ordered[:2], knob.ordered[-1])


def every(knob: Knob, dice: Dice, others: Mapping[str, Any]) -> Iterable[Any]:
    if isinstance(knob, Choice):
        return knob.preferred(dice, 1)
    if isinstance(knob, Int) and len(knob.ordered) <= LISTED:
        return _turned(knob.ordered, dice)
    return itertools.chain(likely(knob, dice, others), knob.preferred(dice, WIDE_DRAWS), knob.ordered[:WIDE_DRAWS])


def _turned(values: Sequence[Any], dice: Dice) -> Iterable[Any]:
    start = (dice / "start").below(len(values))
    return itertools.chain(values[start:], values[:start])


@dataclass(frozen=True)
class Effort:
    values: Values
    steps: int


def distinct(knob: Knob, values: Iterable[Any]) -> Iterator[Any]:
    if isinstance(knob, Choice):  # these are distinct already, and may be unhashable
        yield from values
        return
    seen = set()
    for value in values:
        if value not in seen:
            seen.add(value)
            yield value


def attempt(
    knobs: Mapping[str, Knob | Rule],
    goals: Sequence[Goal],
    options: Callable[[Values, str, Knob, Mapping[str, Any]], Iterable[Any]],
    efforts: Sequence[Effort],
    excused: Excused | None = None,
) -> Outcome:
    """Searches with each effort in turn, until one succeeds. `options` is given that effort's values first."""
    touched: set[str] = set()
    for effort in efforts:
        outcome = Search(knobs, partial(options, effort.values), effort.steps, excused).run(goals)
        outcome.touched = touched = touched | outcome.touched
        if outcome.values is not None or outcome.proved:
            break
    return outcome


# One constraint may guard another function: after `where(c.a > 0)`, `c.b % c.a` is fine.
#
# A search runs functions in any order, so it may show one the very values that it is guarded from. That failure is the
# user's error only if no constraint refuses those values.


EFFORTS = (Effort(extreme, 1_000), Effort(every, 5_000))  # a guard reads few knobs beside the ones at fault


class Guards:
    def __init__(self, knobs: Mapping[str, Knob | Rule], rules: Sequence[Rule]) -> None:
        self.knobs, self.rules = knobs, rules
        self._refused: dict[str, bool] = {}

    def __call__(self, failure: Failed) -> bool:
        """Whether some constraint refuses the values on which a function failed."""
        key = key_of(failure.given)
        if key not in self._refused:
            self._refused[key] = any(self._refuses(rule, failure.given) for rule in self.rules)
        return self._refused[key]

    def _refuses(self, rule: Rule, given: Mapping[str, Any]) -> bool:
        def options(values: Values, name: str, knob: Knob, others: Mapping[str, Any]) -> Iterable[Any]:
            if name in given:
                return [given[name]] if given[name] in knob else []
            return values(knob, Dice("guard", name), others)

        try:
            return attempt(self.knobs, [rule], options, EFFORTS).values is None
        except Failed:
            return False
