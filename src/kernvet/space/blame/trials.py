"""Runs that test a condition: near misses, which break one term, and unlike configs that satisfy it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import combinations
from typing import Any

from kernvet.space.conditions import Among, Bound, Relation, Term, Terms, holds, is_power_of_two, without
from kernvet.space.config import Config
from kernvet.space.moves import Moves, shuffled
from kernvet.space.shrink import Ledger

INTERIOR = 4  # values of a long range to try besides its landmarks
ATTEMPTS = 4  # configs built before a value is taken to be out of reach
TRIES = 5  # values offered to a knob before it is left as it is
NEXT_DOOR = 2  # knobs that a near miss changes at most
PAIR_WORTH = 0.1  # an untried pair of values, against an untried value
ALL_OUTSIDE = 8  # where a term rules out no more values than this, each is tried
BASES = 6  # failures that a near miss may be made from, nearest the smallest first
RETRIES = 2  # runs that another fault or a gate may spoil before a value is given up
WIDE = 2048  # a gap of more values than this is sampled


# Runs that test whether each term is needed: near misses, which break it alone.


def _roundness(value: Any) -> int:
    return value & -value if isinstance(value, int) else 0


class Outside:
    def __init__(self, moves: Moves, ledger: Ledger, anchor: Config, avoid: Callable[[Config], bool]) -> None:
        self.moves, self.ledger, self.anchor, self.avoid = moves, ledger, anchor, avoid
        self.fault = ledger.faults[anchor]
        self._asked: Counter[Hashable] = Counter()

    def _nearest(self, bits: int) -> list[Config]:
        return sorted(self.ledger.listed(bits), key=lambda config: self.moves.distance(self.anchor, config))

    def members(self, terms: Terms) -> list[Config]:
        return self._nearest(
            self.ledger.where(*terms) & self.ledger.ending(self.fault) & ~self.ledger.where(self.avoid)
        )

    def witnesses(self, terms: Terms, term: Term) -> list[Config]:
        """The passes that only this term accounts for."""
        return self._nearest(self.ledger.where(*without(terms, term)) & self.ledger.ending(None))

    def _put(self, terms: Terms, term: Term, name: str, value: Any, *, breaking: bool = True) -> Config | None:
        """A failure with one knob changed, unless such a run has already given an answer."""
        key = name, value, frozenset(other for other in terms if name not in other.knobs)
        if self._asked[key] >= RETRIES:
            return None
        for base in self.members(terms)[:BASES]:
            config = self.moves.within(base, name, value, without(terms, term))
            if config is None or (breaking and term(config)) or self.avoid(config):
                continue
            if config not in self.ledger.faults:
                self._asked[key] += 1
                return config
            if self.ledger.faults[config] in (None, self.fault):
                break
        return None

    def twin(self, terms: Terms, term: Term) -> Iterator[Config | None]:
        """A pass far from every failure may be another knob's doing. Carry this knob's value over, alone."""
        for witness in self.witnesses(terms, term)[:1]:
            yield from (self._put(terms, term, name, witness[name]) for name in term.knobs)

    def edge(self, terms: Terms, term: Term) -> Iterator[Config | None]:
        """Halve the gap between a threshold's nearest pass and nearest failure, at the roundest value."""
        if not isinstance(term, Bound):
            return
        name, inner, outer = term.knob, (min if term.lower else max), (max if term.lower else min)
        failing = inner(config[name] for config in self.members(terms))
        passing = outer(config[name] for config in self.witnesses(terms, term))
        low, high = sorted((failing, passing))
        own = [other for other in without(terms, term) if other.knobs == (name,)]
        between = self.moves.between(name, low, high)
        if len(between) > WIDE:
            between = sorted({between[0], between[-1], *between[:: len(between) // WIDE | 1]})
        gap = [value for value in between if holds(own, {name: value})]
        if not gap:
            return
        quarter = len(gap) // 4
        middle = sorted(gap[quarter : len(gap) - quarter], key=lambda v: (-_roundness(v), abs(2 * v - low - high)))
        beside = [near for end, near in ((low, gap[0]), (high, gap[-1])) if self._tile(end) and len(gap) > 2]
        for value in [*beside[:1], *middle[:BASES]]:
            yield self._put(terms, term, name, value, breaking=False)

    def _tile(self, value: Any) -> bool:
        """Most thresholds lie at a tile's size, so the value next to one is worth a run before any halving."""
        return isinstance(value, int) and value >= 2 * ALL_OUTSIDE and is_power_of_two(value)

    def sweep(self, terms: Terms, term: Term) -> Iterator[Config | None]:
        """Other values that the term rules out. One that fails shows the term to be too narrow."""
        if term.knob in self.moves.ragged:
            for base in self.members(terms)[:1]:
                offers = [value for salt in "abc" for value in self.moves.offers(term.knob, base, salt)]
                outside = [value for value in dict.fromkeys(offers) if not term({term.knob: value})]
                yield from (self._put(terms, term, term.knob, value) for value in outside[:BASES])
            return
        witnesses = self.witnesses(terms, term)
        for name in term.knobs:
            shown = {config[name] for config in witnesses} if len(term.knobs) == 1 else set()
            for value in self._ruled_out(terms, term, name):
                if value not in shown:
                    yield self._put(terms, term, name, value)

    def _ruled_out(self, terms: Terms, term: Term, name: str) -> Sequence[Any]:
        own = [other for other in without(terms, term) if other.knobs == (name,)]
        pair = {knob: self.anchor[knob] for knob in term.knobs}
        ladder = self.moves.ordered(name, {*self.moves.ladder(name), *(term.values if isinstance(term, Among) else ())})
        values = [v for v in ladder if not term(pair | {name: v}) and holds(own, {name: v})]
        if len(term.knobs) > 1 and len(values) > ALL_OUTSIDE:
            return values[:2] + values[-1:]
        if len(values) <= ALL_OUTSIDE or self.moves.short(name):
            return values
        marks = [value for value in values if value in self.moves.landmarks(name)]
        if isinstance(term, Among):
            return [*marks, *shuffled(values, name, 2)]
        favourites = [value for value in values if value in self.moves.ranges[name].favourites]
        return [values[0], values[-1], *shuffled(values, name, 1), *marks[-2:], *favourites]

    def split(self, terms: Terms, term: Term, rivals: list[Term]) -> Iterator[Config | None]:
        """A near miss of which the most rivals hold: if it passes they are all gone."""
        found: list[tuple[int, str, Any]] = []
        for name in term.knobs if rivals else ():
            for value in self._values(name):
                config = {**self.anchor, name: value}
                if not term(config) and holds(without(terms, term), config):
                    found.append((sum(rival(config) for rival in rivals), name, value))
        found.sort(key=lambda option: -option[0])
        yield from (self._put(terms, term, name, value) for votes, name, value in found[:BASES] if votes)
        for rival in rivals:  # `s_q == s_kv` fits the runs as `s_kv=1` does until both knobs move
            if isinstance(rival, Relation) and rival.comparison == "==" and term.knob in rival.knobs:
                yield self._level(terms, term, rival)

    def _level(self, terms: Terms, term: Term, rival: Term) -> Config | None:
        for value in shuffled(self.moves.ladder(rival.knob), rival.knob, BASES):
            config = self.moves.change(self.anchor, dict.fromkeys(rival.knobs, value))
            if config is not None and not term(config) and holds(without(terms, term), config):
                return None if config in self.ledger.faults or self.avoid(config) else config
        return None

    def _values(self, name: str) -> Sequence[Any]:
        return self.moves.knob(name, self.anchor).landmarks if name in self.moves.ragged else self.moves.ladder(name)

    def repeat(self, terms: Terms, term: Term) -> Iterator[Config]:
        """A witness with a free knob changed. No config runs twice, so this is how a lucky pass is found out."""
        bound = {name for other in terms for name in other.knobs}
        names = sorted(shuffled(self.moves.comparable, str(len(self.ledger.configs))), key=lambda name: name in bound)
        for witness in self.witnesses(terms, term)[:BASES]:
            for name in names:
                for value in shuffled(self.moves.ladder(name), name, ALL_OUTSIDE):
                    config = self.moves.within(witness, name, value, without(terms, term))
                    if config is None or config in self.ledger.faults:
                        continue
                    if not term(config) and not self.avoid(config):
                        yield config


# Runs that test whether a condition is enough: configs that satisfy it and are as unlike its failures as can be.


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
