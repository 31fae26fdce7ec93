"""Plants a fault as a predicate over the config, and finds the smallest config that shows it."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kernvet.space.config import Config
from kernvet.space.draws import knob_at
from kernvet.space.space import Space
from planting.spaces import COMPARED, SPACES

COMMONEST = 0.1  # a fault that more of the pool shows than this is too easy to tell the tools apart


@dataclass
class Planted:
    """A fault, as Python source: it shares no code with the conditions that are compared with it."""

    space: Space
    terms: dict[tuple[str, ...], str]
    pool: Sequence[Config]

    def __post_init__(self) -> None:
        self.source = " and ".join(self.terms.values())
        self.knobs = [name for name in self.space.knobs if any(name in names for names in self.terms)]
        self.shows: Callable[[Any], bool] = predicate(self.source)

    def run(self, config: Config) -> str | None:
        return "wrong" if self.shows(config) else None


def predicate(source: str) -> Callable[[Any], bool]:
    return eval(f"lambda c: bool({source})")


def term(name: str, values: Sequence[Any], rng: random.Random) -> str:
    if len(values) <= 5:
        return f"c.{name} in {tuple(rng.sample(values, rng.choice([1, 1, min(2, len(values) - 1)])))}"
    tiles = [value for value in values[1:-1] if not value & (value - 1)]
    tile, some = rng.choice(tiles), tuple(sorted(rng.sample([*tiles, values[-1]], min(3, len(tiles)))))
    forms = [f"> {tile}", f"> {rng.choice(values[1:-1])}", f"< {tile}", f"% {tile} != 0", f"% {tile} == 0"]
    forms += [f"== {rng.choice([values[0], tile])}", f"not in {some}", f"& (c.{name} - 1)"]
    return f"c.{name} {rng.choice(forms)}"


def plant(label: str, size: int, pool: Sequence[Config], rng: random.Random) -> Planted:
    """A fault that some configs of the pool show, and whose every term matters."""
    space = SPACES[label]
    while True:
        terms: dict[tuple[str, ...], str] = {}
        if rng.random() < 0.25:
            a, b = rng.choice(COMPARED[label])
            terms[a, b] = f"c.{a} {rng.choice(['>', '<', '==', '!='])} c.{b}"
        free = [name for name in space.knobs if not any(name in names for names in terms)]
        for name in rng.sample(free, size - 2 * len(terms)):
            widest = max((knob_at(space, config, name).ordered for config in pool[:40]), key=len)
            terms[name,] = term(name, list(widest), rng)
        fault = Planted(space, terms, pool)
        count = sum(map(fault.shows, pool))
        rests = (" and ".join(["True", *(t for t in terms.values() if t != gone)]) for gone in terms.values())
        if 0 < count <= COMMONEST * len(pool) and all(sum(map(predicate(rest), pool)) > count for rest in rests):
            return fault


def minimal(fault: Planted) -> Config:
    """The first failing config in the order of shrinking, by a depth-first search that skips only what cannot fail."""
    space, names = fault.space, list(fault.space.knobs)
    checks = [(max(map(names.index, knobs)), predicate(source)) for knobs, source in fault.terms.items()]

    def possible(values: dict[str, Any]) -> bool:
        config = Config(values)
        for rule in space.rules:
            with suppress(AttributeError):  # it reads a knob that comes later
                if not rule.function(config):
                    return False
        return all(check(config) for last, check in checks if last == len(values) - 1)

    # The knobs that a rule or another knob reads. Any other can keep its simplest value.
    coupled = {*fault.knobs, "dtype", "layout", "heads", "split_k", "rope", "batch", "d_v", "new", "epilogue"}

    def extend(values: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if len(values) == len(names):
            yield values
            return
        name = names[len(values)]
        for value in knob_at(space, values, name).ordered[: None if name in coupled else 1]:
            if possible(values | {name: value}):
                yield from extend(values | {name: value})

    return Config(next(extend({})))
