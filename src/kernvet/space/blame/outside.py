"""Runs that test whether a term is needed and has the right form: near misses, which break that term alone."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from kernvet.space.config import Config
from kernvet.space.shrinking.conditions import Among, Bound, Relation, Term, Terms, holds, is_power_of_two, without
from kernvet.space.shrinking.ledger import Ledger
from kernvet.space.shrinking.moves import Moves, shuffled

ALL_OUTSIDE = 8  # where a term rules out no more values than this, each is tried
BASES = 6  # failures that a near miss may be made from, nearest the smallest first
RETRIES = 2  # runs that another fault or a gate may spoil before a value is given up
WIDE = 2048  # a gap of more values than this is sampled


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
