"""Runs that test whether a condition is enough: configs that satisfy it and are as unlike its failures as can be."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from itertools import combinations
from typing import Any

from kernvet.space.config import Config
from kernvet.space.shrinking.conditions import Bound, Terms, holds
from kernvet.space.shrinking.ledger import Ledger
from kernvet.space.shrinking.moves import Moves, shuffled

INTERIOR = 4  # values of a long range to try besides its landmarks
ATTEMPTS = 4  # configs built before a value is taken to be out of reach
TRIES = 5  # values offered to a knob before it is left as it is
RETRIES = 2  # runs that another fault or a gate may spoil before a value is given up
NEXT_DOOR = 2  # knobs that a near miss changes at most
PAIR_WORTH = 0.1  # an untried pair of values, against an untried value


def _sign(left: Any, right: Any) -> int:
    return (left > right) - (left < right)


class Inside:
    def __init__(self, moves: Moves, ledger: Ledger, anchor: Config, avoid: Callable[[Config], bool]) -> None:
        self.moves, self.ledger, self.anchor, self.avoid = moves, ledger, anchor, avoid
        self.fault = ledger.faults[anchor]
        self.targets = {
            name: {*moves.landmarks(name), *shuffled(moves.ladder(name), name, INTERIOR)} for name in moves.comparable
        }
        self.brief = [name for name in moves.comparable if moves.short(name)]
        self._traits: dict[Config, list[Hashable]] = {}

    def next(self, terms: Terms, *, only_new: bool) -> Config | None:
        """A config to run. With `only_new`, only one with a value or an order of sizes that was not yet tried."""
        inside = self.ledger.listed(self.ledger.where(*terms))
        telling = [config for config in inside if not self.avoid(config)]
        self._aim_at_edges(terms, [config for config in telling if self.ledger.faults[config] == self.fault])
        tried: Counter[Hashable] = Counter()
        for config in telling:
            # Next to the anchor a second cause may be at work, and would lend its failure to any value.
            if self.moves.distance(self.anchor, config) > NEXT_DOOR:
                tried.update(self.traits(config) * (RETRIES if self.ledger.faults[config] == self.fault else 1))
        for attempt in range(ATTEMPTS):
            config = self._built(terms, tried, ATTEMPTS * len(self.ledger.configs) + attempt)
            new = any(tried[trait] < RETRIES for trait in self._singles(config))
            if config not in self.ledger.faults and (new or not only_new):
                return config
        return None if only_new else next(self._neighbours(terms, inside), None)

    def _aim_at_edges(self, terms: Terms, failures: list[Config]) -> None:
        for term in terms:
            if isinstance(term, Bound):
                edge = (min if term.lower else max)(config[term.knob] for config in failures)
                if edge not in self.targets[term.knob]:
                    self.targets[term.knob].add(edge)
                    self._traits.clear()

    def _singles(self, config: Config) -> Iterator[Hashable]:
        yield from ((name, config[name]) for name in self.targets if config[name] in self.targets[name])
        yield from ((a, b, _sign(config[a], config[b])) for a, b in combinations(self.moves.integers, 2))

    def traits(self, config: Config) -> list[Hashable]:
        if config not in self._traits:
            pairs = ((a, config[a], b, config[b]) for a, b in combinations(self.brief, 2))
            self._traits[config] = [*self._singles(config), *pairs]
        return self._traits[config]

    def _built(self, terms: Terms, tried: Counter[Hashable], salt: int) -> Config:
        """Set each knob in turn to its least tried value. A draw comes first, so that rules refuse other steps."""
        config = self.moves.into(self.moves.draw(salt), terms, self.anchor) or self.anchor
        if self.avoid(config):
            config = self.anchor
        won: list[str] = []  # knobs at an untried value, which a later knob's repair must not undo
        for name in self.moves.comparable:
            own = [term for term in terms if term.knobs == (name,)]
            offered = [value for value in self._offers(name, config, salt) if holds(own, {name: value})]
            offered.sort(key=lambda value: -self._worth(name, value, config, tried))
            changed = (self.moves.within(config, name, value, terms) for value in offered[:TRIES])
            kept = (new for new in changed if new is not None and all(new[other] == config[other] for other in won))
            config = next((new for new in kept if not self.avoid(new)), config)
            if config[name] in self.targets[name] and tried[name, config[name]] < RETRIES:
                won.append(name)
        for name in self.moves.opaque:
            changed = (self.moves.within(config, name, v, terms) for v in self.moves.offers(name, config, str(salt)))
            config = next((new for new in changed if new is not None and not self.avoid(new)), config)
        return config

    def _offers(self, name: str, config: Config, salt: int) -> list[Any]:
        """Among equals the first is taken, so values from anywhere in the range come before the targets."""
        anywhere = shuffled(self.moves.ladder(name), f"{salt}/{name}", 2)
        equal = [config[other] for other in self.moves.integers if other != name and name in self.moves.integers]
        values = self.moves.ranges[name].values
        targets = shuffled(self.moves.ordered(name, self.targets[name]), f"{salt}/{name}")
        return [value for value in dict.fromkeys([*anywhere, *targets, *equal]) if value in values]

    def _worth(self, name: str, value: Any, config: Config, tried: Counter[Hashable]) -> float:
        worth = float(value in self.targets[name] and tried[name, value] < RETRIES)
        earlier = self.moves.names[: self.moves.names.index(name)]  # the later knobs are yet to change
        if name in self.moves.integers:
            orders = [(other, name, _sign(config[other], value)) for other in earlier if other in self.moves.integers]
            worth += sum(tried[order] < RETRIES for order in orders)
        if name in self.brief:
            pairs = [(other, config[other], name, value) for other in earlier if other in self.brief]
            worth += PAIR_WORTH * sum(1 / (1 + tried[pair]) ** 2 for pair in pairs) / max(1, len(pairs))
        return worth

    def _neighbours(self, terms: Terms, inside: list[Config]) -> Iterator[Config]:
        """What is left of a region so small that building configs keeps giving old ones."""
        for config in inside:
            for name in self.moves.comparable:
                for value in self.moves.ordered(name, self.targets[name]):
                    new = self.moves.within(config, name, value, terms)
                    if new is not None and new not in self.ledger.faults and not self.avoid(new):
                        yield new
