"""Finds, for each of the reference's weights, the candidate's tensor that plays its part."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from kernvet.core.protocol import Counterpart
from kernvet.core.words import listed
from kernvet.oracle.requests import Copy
from kernvet.problems.weights import Inventory, Weight


def _squeezed(weight: Weight) -> tuple[int, ...]:
    return tuple(length for length in weight.shape if length != 1)


# Ways to pair, surest first. Within one key, tensors pair in order of construction.
KEYS: dict[str, Callable[[Weight], Hashable]] = {
    "name": lambda w: (w.name, _squeezed(w)) if w.kept else None,
    "values and last name": lambda w: (w.digest, w.last_name),
    "values": lambda w: (w.digest, w.is_learned or w.random),
    "unregistered values": lambda w: w.digest,
    "shape and last name": lambda w: (_squeezed(w), w.last_name),
    "shape": lambda w: (_squeezed(w), w.random) if w.is_learned or w.random else None,
}


def _squeezed_if_constant(weight: Weight) -> Hashable:
    """A bias that the reference draws may start at zero in a candidate, and still be loaded from a checkpoint."""
    return _squeezed(weight) if weight.starts_constant and weight.kept and weight.role == "parameter" else None


@dataclass(frozen=True)
class Changes:
    """Which of the parameters that start constant can be given other values on both sides."""

    randomised: list[int]
    copies: list[Copy]
    left: list[str]
    by_name: bool  # else the pairs among look-alikes are a guess, and those must get the same values
    sure: bool  # the candidate has no further look-alike that may be the real counterpart


class Pairing:
    def __init__(self, reference: Inventory, candidate: Inventory) -> None:
        self.ours, self.theirs = reference.weights, candidate.weights
        self.same_draws = reference.draws <= candidate.draws
        self.wanted = [n for n, w in enumerate(self.ours) if w.kept and (w.is_learned or w.random)]
        self.pairs: dict[int, int] = {}
        self.how: dict[int, str] = {}
        self.guessed: list[int] = []
        for how, key in KEYS.items():
            self._pair(how, key, key)
        self._pair("transposed", lambda w: w.shape[::-1] if len(w.shape) == 2 else None, lambda w: w.random and w.shape)
        self._pair("shape alone", lambda w: _squeezed(w) if w.random else None, _squeezed_if_constant)
        self.missing = [n for n in self.wanted if n not in self.pairs]

    def _pair(self, how: str, our_key: Callable[[Weight], Hashable], their_key: Callable[[Weight], Hashable]) -> None:
        free, waiting = defaultdict(list), defaultdict(list)
        for number in sorted(self._unpaired(), key=lambda n: not self.theirs[n].kept):
            free[their_key(self.theirs[number])].append(number)
        for number in self.wanted:
            if number not in self.pairs and (key := our_key(self.ours[number])) is not None:
                waiting[key].append(number)
        for key, numbers in waiting.items():
            for ours, theirs in zip(numbers, free[key], strict=False):
                self.pairs[ours], self.how[ours] = theirs, how
                if "values" not in how and max(len(numbers), len(free[key])) > 1:
                    self.guessed.append(ours)

    def _unpaired(self) -> list[int]:
        """Those of the candidate's tensors that are neither paired, nor a paired one's source or product."""
        taken = set(self.pairs.values())
        used = taken | {source for number in taken for source in self.theirs[number].sources}
        return [n for n, w in enumerate(self.theirs) if n not in used and not (w.sources and used >= set(w.sources))]

    def _source_alike(self, ours: int) -> int | None:
        """If the counterpart was repacked from a tensor with the reference's values, that tensor."""
        counterpart = self.theirs[self.pairs[ours]]
        return next((n for n in counterpart.sources if self.theirs[n].digest == self.ours[ours].digest), None)

    def _repacked(self, ours: int) -> bool:
        """The counterpart had the reference's values, and the constructor made something of them, rightly or not."""
        return self.theirs[self.pairs[ours]].initial == self.ours[ours].digest or self._source_alike(ours) is not None

    def copies(self) -> list[Copy]:
        """What must be written for both sides to have the same weights."""
        differing = [(o, t) for o, t in self.pairs.items() if self.ours[o].digest != self.theirs[t].digest]
        return [(o, t, self.how[o] == "transposed") for o, t in differing if not self._repacked(o)]

    def doubt(self, draws_in_call: bool) -> str:
        """Why a difference in values may be only a difference in weights, if it may."""
        spare = [self.theirs[n].name for n in self._unpaired() if self.theirs[n].random]
        missing = [self.ours[n].name for n in self.missing if self.ours[n].constant is None]
        if missing and draws_in_call:
            return f"the weights cannot be matched: the candidate seems to draw its {listed(missing)} when first called"
        if missing and spare and not self.same_draws:
            return f"the weights cannot be matched: the reference has {listed(missing)}, the candidate {listed(spare)}"
        if guessed := [self.ours[n].name for n in self.guessed if self.ours[n].constant is None]:
            return f"the weights cannot be matched for sure: {listed(guessed)} could only be paired by order"
        return ""

    def parameters(self, copying: bool) -> dict[str, Counterpart]:
        """By the name of each of the reference's parameters, the candidate's that surely has the same gradient."""
        alike = Counter(weight.digest for weight in self.ours if weight.kept)
        found = {}
        for number, other in self.pairs.items():
            ours, theirs, how = self.ours[number], self.theirs[other], self.how[number]
            same = ours.digest == theirs.digest or (copying and not self._repacked(number))
            sure = how == "name" or (number not in self.guessed and alike[ours.digest] == 1)
            if ours.role == theirs.role == "parameter" and theirs.kept and same and sure:
                found[ours.name] = Counterpart(theirs.name, ours.shape, how == "transposed")
        return found

    def hint(self) -> str:
        missing = [self.ours[n].name for n in self.missing]
        return f"no weight of the candidate matches the reference's {listed(missing)}" if missing else ""

    def changes(self, copying: bool) -> Changes:
        spare = [self.theirs[n] for n in self._unpaired()]
        randomised, copies, left = [], [], []
        for number in (n for n in self.wanted if self.ours[n].starts_constant):
            target = self._target(number, copying) if number in self.pairs else None
            # A candidate that holds nothing of the kind has ignored the parameter, and no checkpoint could reach it.
            if target is None and (number in self.pairs or spare):
                left.append(self.ours[number].name)
                continue
            randomised.append(number)
            copies += [] if target is None else [(number, target, False)]
        renamed = [self.ours[n] for n in randomised if self.how.get(n, "name") != "name"]
        alike = {(math.prod(w.shape), w.constant) for w in renamed} & {(math.prod(w.shape), w.constant) for w in spare}
        return Changes(randomised, copies, left, by_name=not renamed, sure=not alike)

    def _target(self, ours: int, copying: bool) -> int | None:
        """Where to write a new value: ahead of any repacking."""
        theirs = self.theirs[self.pairs[ours]]
        alone = sum(self.theirs[n].sources == theirs.sources for n in self.pairs.values()) == 1  # not one of its clones
        if len(theirs.sources) == 1 and alone and (source := self._source_alike(ours)) is not None:
            return source
        settable = theirs.digest == self.ours[ours].digest or (
            copying and self.how[ours] == "name" and not self._repacked(ours)
        )
        return self.pairs[ours] if settable and len(theirs.sources) <= 1 else None
