"""The language of conditions: terms about one knob or two, joined by `and`."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kernvet.space.config import text_of

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
}


def is_power_of_two(value: int) -> bool:
    return value > 0 and not value & (value - 1)


@dataclass(frozen=True)
class Term:
    """A statement about a config. Call it to learn whether it holds."""

    knob: str

    @property
    def knobs(self) -> tuple[str, ...]:
        return (self.knob,)

    def __call__(self, config: Mapping[str, Any]) -> bool:
        raise NotImplementedError


@dataclass(frozen=True)
class Among(Term):
    values: tuple[Any, ...]
    wanted: bool = True

    def __call__(self, config: Mapping[str, Any]) -> bool:
        return (config[self.knob] in self.values) == self.wanted

    def __str__(self) -> str:
        if len(self.values) > 1:
            return f"{self.knob} {'in' if self.wanted else 'not in'} {{{', '.join(map(text_of, self.values))}}}"
        (value,) = self.values
        if isinstance(value, bool) and self.wanted:
            return self.knob if value else f"not {self.knob}"
        return f"{self.knob}={text_of(value)}" if self.wanted else f"{self.knob} != {text_of(value)}"


@dataclass(frozen=True)
class Bound(Term):
    comparison: str
    edge: float

    @property
    def lower(self) -> bool:
        return self.comparison.startswith(">")

    def __call__(self, config: Mapping[str, Any]) -> bool:
        return COMPARISONS[self.comparison](config[self.knob], self.edge)

    def __str__(self) -> str:
        return f"{self.knob} {self.comparison} {text_of(self.edge)}"


@dataclass(frozen=True)
class Multiple(Term):
    of: int
    wanted: bool = True

    def __call__(self, config: Mapping[str, Any]) -> bool:
        return (config[self.knob] % self.of == 0) == self.wanted

    def __str__(self) -> str:
        return f"{self.knob} % {self.of} {'==' if self.wanted else '!='} 0"


@dataclass(frozen=True)
class PowerOfTwo(Term):
    wanted: bool = True

    def __call__(self, config: Mapping[str, Any]) -> bool:
        return is_power_of_two(config[self.knob]) == self.wanted

    def __str__(self) -> str:
        return f"{self.knob} is {'' if self.wanted else 'not '}a power of two"


@dataclass(frozen=True)
class Relation(Term):
    comparison: str
    other: str

    @property
    def knobs(self) -> tuple[str, ...]:
        return self.knob, self.other

    def __call__(self, config: Mapping[str, Any]) -> bool:
        return COMPARISONS[self.comparison](config[self.knob], config[self.other])

    def __str__(self) -> str:
        return f"{self.knob} {self.comparison} {self.other}"


@dataclass(frozen=True)
class Divisible(Term):
    other: str
    wanted: bool = True

    @property
    def knobs(self) -> tuple[str, ...]:
        return self.knob, self.other

    def __call__(self, config: Mapping[str, Any]) -> bool:
        value, divisor = config[self.knob], config[self.other]
        return (divisor != 0 and value % divisor == 0) == self.wanted

    def __str__(self) -> str:
        return f"{self.knob} % {self.other} {'==' if self.wanted else '!='} 0"


@dataclass(frozen=True)
class Some(Term):
    """Of a ragged batch: `each`, a term about a knob named `n`, holds of at least one length."""

    each: Term

    def __call__(self, config: Mapping[str, Any]) -> bool:
        return any(self.each({"n": length}) for length in config[self.knob])

    def __str__(self) -> str:
        return f"{self.each} for some n in {self.knob}"


@dataclass(frozen=True)
class Uneven(Term):
    wanted: bool = True

    def __call__(self, config: Mapping[str, Any]) -> bool:
        return (len(set(config[self.knob])) > 1) == self.wanted

    def __str__(self) -> str:
        return f"{self.knob} {'differ' if self.wanted else 'are all equal'}"


Terms = tuple[Term, ...]


def holds(terms: Iterable[Term], config: Mapping[str, Any]) -> bool:
    return all(term(config) for term in terms)


def without(terms: Terms, term: Term) -> Terms:
    return tuple(other for other in terms if other != term)


def is_exception(term: Term) -> bool:
    return isinstance(term, Among) and not term.wanted


def sentence(terms: Terms) -> str:
    return " and ".join(map(str, terms)) or "always"
