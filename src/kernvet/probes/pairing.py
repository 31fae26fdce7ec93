"""Proposes, for each of the reference's weights, the candidate's tensor or slice that plays its part.

Where names leave the choice open, `judge/matching.py` has runs decide.
"""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from kernvet.core.protocol import Counterpart, Part
from kernvet.core.words import listed
from kernvet.probes import names, packs
from kernvet.problems.weights import Inventory, Link, Weight, squeezed

Key = Callable[[Weight], Hashable]

# Guesses, likeliest first. Within one key, tensors pair in order of construction.
KEYS: tuple[Key, ...] = (
    lambda w: (w.digest, w.last_name),
    lambda w: (w.digest, w.role),
    lambda w: (w.digest, w.is_learned or w.random),
    lambda w: w.digest,
    lambda w: (squeezed(w.shape), w.last_name),
    lambda w: (squeezed(w.shape), w.random) if w.is_learned or w.random else None,
    lambda w: tuple(sorted(w.shape)) if w.random and len(w.shape) == 2 else None,
)


def _shape_if_constant(weight: Weight) -> Hashable:
    """A bias that the reference draws may start at zero in a candidate, and still be loaded from a checkpoint."""
    return squeezed(weight.shape) if weight.starts_constant and weight.kept and weight.role == "parameter" else None


def _among(weights: dict[int, Weight], numbers: Container[int]) -> dict[int, Weight]:
    return {number: weight for number, weight in weights.items() if number in numbers}


@dataclass(frozen=True)
class Changes:
    """Which of the reference's weights can be given other values on both sides."""

    movable: list[int]
    randomised: list[int]  # those of them that start constant
    left: list[str]  # those that start constant, and cannot


@dataclass(frozen=True)
class Group:
    """Look-alikes, of which names do not say which is which."""

    members: list[Part]  # the reference's
    slots: list[Part]  # the candidate's


class Pairing:
    def __init__(
        self, reference: Inventory, candidate: Inventory, states: Sequence[str] = (), usual: "Pairing | None" = None
    ) -> None:
        """`states` name what the reference's calls change. `usual` is that of the same models at other sizes."""
        self.ours, self.theirs, self.states = reference.weights, candidate.weights, states
        self.same_draws = reference.draws <= candidate.draws
        self.wanted = [n for n, w in enumerate(self.ours) if w.kept and (w.is_learned or w.random)]
        self.links: dict[Part, Link] = {}  # by the reference's part
        self.named: set[Part] = set()  # their names say which is which, so no run may pair them otherwise
        self.hinted: dict[Part, Part] = {}  # by one word, which may be chance
        self.tried: set[Part] = set()  # runs have paired them
        self.unclear = False  # some slices could lie along another axis
        self.carried = usual is not None and self._carry(usual)
        if not self.carried:
            self._propose()

    # The proposal

    def _propose(self) -> None:
        kept = [{n: w for n, w in enumerate(side) if w.kept} for side in (self.ours, self.theirs)]
        self.links = {}
        for ours, theirs in names.namesakes(*kept).items():
            if ours in self.wanted:
                self.named.add(self._link(Part(ours), Part(theirs)))
        telling = names.numbered_alike(*kept)
        self._pair_packs(*telling, by_name=True)
        self._pair_kin(*telling)
        for key in KEYS:
            self._pair(key, key)
        self._pair_packs(kept[0], kept[1], by_name=False)
        self._pair(lambda w: squeezed(w.shape) if w.random else None, _shape_if_constant)

    def _link(self, ours: Part, theirs: Part, transposed: bool = False) -> Part:
        self.links[ours] = self.link(ours, theirs, transposed)
        return ours

    def link(self, ours: Part, theirs: Part, transposed: bool = False) -> Link:
        """Only of a square is there a choice whether it is transposed."""
        first, second = self.ours[ours.weight].shape_of(ours), self.theirs[theirs.weight].shape_of(theirs)
        return Link(ours, theirs, len(first) == 2 and first[::-1] == second and (transposed or first != second))

    def _pair(self, our_key: Key, their_key: Key) -> None:
        free = names.grouped(self._spare(), their_key)
        for key, numbers in names.grouped(self._missing(), our_key).items():
            for ours, theirs in zip(numbers, [] if key is None else free[key], strict=False):
                self._link(Part(ours), Part(theirs))

    def _pair_kin(self, our_side: Container[int], their_side: Container[int]) -> None:
        spare = _among(self._spare(), their_side)
        free = {n: w for n, w in spare.items() if not w.sources and (w.is_learned or w.random or w.runs)}
        for kin in list(names.kin(_among(self._missing(), our_side), free)):
            for ours, theirs in ((Part(o), Part(t)) for o, t in kin.items()):
                if self.may_pair(ours, theirs):
                    self.hinted[self._link(ours, theirs)] = theirs
                    self.named.update([ours] * (len(kin) > 1))

    def _pair_packs(self, our_side: Container[int], their_side: Container[int], by_name: bool) -> None:
        """Either side may have packed what the other keeps apart."""
        linked = []
        for number, pack in _among(self._spare(), their_side).items():
            if not pack.sources and (pack.runs or (pack.random and pack.role != "attribute")):
                slices = self._slices(number, pack, _among(self._missing(), our_side), by_name)
                linked += [self._link(Part(member), part, turned) for member, (part, turned) in slices.items()]
        for number, pack in _among(self._missing(), our_side).items():
            free = {n: w for n, w in _among(self._spare(), their_side).items() if w.is_learned}
            slices = self._slices(number, pack, free, by_name)
            linked += [self._link(part, Part(member), turned) for member, (part, turned) in slices.items()]
        self.named.update(linked if by_name else ())

    def _slices(self, number: int, pack: Weight, free: dict[int, Weight], by_name: bool) -> packs.Slices:
        ways = list(packs.find(number, pack, free, by_name))
        self.unclear |= len(ways) > 1
        return min(ways, key=lambda way: sum(transposed for _, transposed in way.values()), default={})

    def _carry(self, usual: "Pairing") -> bool:
        """Sizes change which shapes are equal, and not which weight is which."""
        sides = zip((*self.ours, *self.theirs), (*usual.ours, *usual.theirs), strict=False)
        if (len(self.ours), len(self.theirs)) != (len(usual.ours), len(usual.theirs)) or any(
            a.name != b.name for a, b in sides
        ):
            return False
        moved = {part: link for part, link in usual.links.items() if not (link.ours.length or link.theirs.length)}
        for pack in packs.by_pack([link for part, link in usual.links.items() if part not in moved]):
            moved |= self._resliced(pack)
        for link in moved.values():
            ours, theirs = self._sides(link)
            if math.prod(ours.shape_of(link.ours)) == math.prod(theirs.shape_of(link.theirs)):
                self._link(link.ours, link.theirs, link.transposed)
        if len(self.links) < len(usual.links):
            return False
        self.named, self.tried = ({moved[p].ours for p in parts if p in moved} for parts in (usual.named, usual.tried))
        self.hinted, self.unclear = usual.hinted, usual.unclear
        return True

    def _resliced(self, pack: Sequence[Link]) -> dict[Part, Link]:
        """Empty if they no longer fill it, or the number of heads may have changed."""
        first, is_ours = packs.sliced(pack[0])
        apart = [link.theirs.weight if is_ours else link.ours.weight for link in pack]
        members = {number: (self.theirs if is_ours else self.ours)[number] for number in apart}
        parts = [part for part, _ in packs.lay(first.weight, self._pack_of(pack[0]), first.axis, members).values()]
        before, now = packs.lengths(pack), tuple(part.length for part in parts)
        if not parts or (now != before and first.turns not in (1, math.gcd(*before))):
            return {}
        laid = (
            replace(part, turns=math.gcd(*now) if now != before and first.turns > 1 else first.turns) for part in parts
        )
        return {
            link.ours: replace(link, ours=part) if is_ours else replace(link, theirs=part)
            for link, part in zip(pack, laid, strict=True)
        }

    def _missing(self) -> dict[int, Weight]:
        linked = {part.weight for part in self.links}
        return {n: self.ours[n] for n in self.wanted if n not in linked}

    def _spare(self) -> dict[int, Weight]:
        """Those of the candidate's tensors that are neither paired, nor a paired one's source or product."""
        taken = {link.theirs.weight for link in self.links.values()}
        used = taken | {source for number in taken for source in self.theirs[number].sources}
        ranked = sorted(enumerate(self.theirs), key=lambda entry: not entry[1].kept)
        return {n: w for n, w in ranked if n not in used and not (w.sources and used >= set(w.sources))}

    def _hiding_places(self) -> set[int]:
        """The spare tensors that might hold a weight in some other form. A computed table cannot."""
        return {n for n, w in self._spare().items() if w.is_learned or w.random or w.sources or w.runs}

    # What is written to the candidate

    def _sides(self, link: Link) -> tuple[Weight, Weight]:
        return self.ours[link.ours.weight], self.theirs[link.theirs.weight]

    def _is_equal(self, link: Link) -> bool:
        ours, theirs = self._sides(link)
        value = ours.constant_in(link.ours)
        if value is not None or link.ours.length or link.theirs.length:
            return value is not None and value == theirs.constant_in(link.theirs)
        return ours.digest == theirs.digest and not link.transposed

    def _source_alike(self, link: Link) -> int | None:
        """If the counterpart was repacked from a tensor with the reference's values, that tensor."""
        ours, theirs = self._sides(link)
        return next((n for n in theirs.sources if self.theirs[n].digest == ours.digest), None)

    def _is_repacked(self, link: Link) -> bool:
        """The counterpart had the reference's values, and the constructor made something of them, rightly or not."""
        ours, theirs = self._sides(link)
        changed = theirs.initial == ours.digest != theirs.digest
        return changed or self._source_alike(link) is not None

    def copies(self) -> list[Link]:
        """What must be written for both sides to have the same weights."""
        return [link for link in self.links.values() if not (self._is_equal(link) or self._is_repacked(link))]

    def aimed(self, link: Link, copying: bool = True) -> Link | None:
        """Where to write another value: ahead of any repacking. None if there is no such place."""
        ours, theirs = self._sides(link)
        if theirs.folded and theirs.initial == ours.digest and not link.transposed:
            return replace(link, early=True)
        if len(theirs.sources) == 1 and (source := self._source_alike(link)) is not None:
            clones = sum(self.theirs[other.theirs.weight].sources == theirs.sources for other in self.links.values())
            if clones == 1:
                return Link(link.ours, Part(source))
        both_constant = None not in (ours.constant_in(link.ours), theirs.constant_in(link.theirs))
        copied = copying and not self._is_repacked(link) and (link.ours in self.named or not both_constant)
        return link if (copied or self._is_equal(link)) and len(theirs.sources) <= 1 else None

    def _may_be_fold(self, link: Link) -> bool:
        """A constant of another name and value may stand for several weights, as a scale does for a norm's."""
        ours, theirs = self._sides(link)
        constant = None not in (ours.constant_in(link.ours), theirs.constant_in(link.theirs))
        return constant and link.ours not in self.named and not self._is_equal(link)

    def changes(self, copying: bool) -> Changes:
        """A candidate that holds nothing of the kind has ignored a weight, and no checkpoint could reach it."""
        fixed = {part.weight for part, link in self.links.items() if self.aimed(link, copying) is None}
        hidden = bool(self._hiding_places()) or any(map(self._may_be_fold, self.links.values()))
        fixed |= {n for n, weight in self._missing().items() if hidden or (weight.random and self.same_draws)}
        constant = [n for n in self.wanted if self.ours[n].starts_constant]
        left = [self.ours[n].name for n in constant if n in fixed]
        return Changes([n for n in self.wanted if n not in fixed], [n for n in constant if n not in fixed], left)

    def writes(self, copying: bool, changed: Sequence[int] = ()) -> list[Link]:
        """For a case in which the reference's weights of these numbers have other values."""
        copies = [link for link in self.copies() if copying and link.ours.weight not in changed]
        aimed = (self.aimed(link, copying) for part, link in self.links.items() if part.weight in changed)
        return [*copies, *filter(None, aimed)]

    @property
    def seed_may_do(self) -> bool:
        """Whether to try the weights that the seed gave it: not if they put two names in each other's place."""
        copies = self.copies()
        named = [self._sides(link) for link in copies if link.ours in self.named or link.ours in self.hinted]
        drawn = {ours.digest for ours, _ in named if ours.random}
        return bool(copies) and not any(theirs.digest in drawn - {ours.digest} for ours, theirs in named)

    # What is read from it

    def counterparts(self, copying: bool) -> dict[str, Counterpart]:
        """By the reference's names: the parameters that surely have the same gradient, and the states."""
        alike, found = Counter(weight.digest for weight in self.ours if weight.kept), {}
        guessed = {part for group in self.groups() if len(group.slots) > 1 for part in group.members}
        for part, link in self.links.items():
            ours, theirs = self._sides(link)
            known = part not in guessed or part in self.tried or (self._is_equal(link) and alike[ours.digest] == 1)
            if ours.name in self.states or ours.role == "buffer":  # which may be a state in the other mode
                sure = (theirs.role == ours.role or part in self.hinted) and (known or ours.name in self.states)
            else:
                same = self._is_equal(link) or (copying and not self._is_repacked(link))
                sure = ours.role == theirs.role == "parameter" and same and known
            if sure and theirs.kept and not part.length:
                found[ours.name] = Counterpart(theirs.name, ours.shape, link.transposed, link.theirs)
        others = [{n: w for n, w in side.items() if w.kept} for side in (self._other_states(), self._spare())]
        for kin in names.kin(*others):
            for ours, theirs in ((self.ours[o], self.theirs[t]) for o, t in kin.items()):
                if (ours.last_name, ours.digest) == (theirs.last_name, theirs.digest):
                    found[ours.name] = Counterpart(theirs.name, ours.shape, False, Part(0))
        return found

    def _other_states(self) -> dict[int, Weight]:
        """Such as caches and averages. Only one that keeps its last name is known to keep its form."""
        return {n: w for n, w in enumerate(self.ours) if w.name in self.states and n not in self.wanted}

    def misnamed(self) -> set[str]:
        """The reference's names that the candidate gives to the counterpart of another weight."""
        return {theirs.name for ours, theirs in map(self._sides, self.links.values()) if ours.name != theirs.name}

    # What is left open

    def may_pair(self, ours: Part, theirs: Part) -> bool:
        """Two constants that differ say that they are not the same weight."""
        values = self.ours[ours.weight].constant_in(ours), self.theirs[theirs.weight].constant_in(theirs)
        return None in values or values[0] == values[1]

    def may_transpose(self, ours: Part, theirs: Part) -> bool:
        """A square of the candidate's own making may hold its axes in either order."""
        first, second = self.ours[ours.weight], self.theirs[theirs.weight]
        own = first.last_name != second.last_name and second.digest not in {w.digest for w in self.ours if w.random}
        return own and first.random and len(shape := first.shape_of(ours)) == 2 and shape[0] == shape[1]

    def _is_open(self, link: Link) -> bool:
        """A random tensor that no checkpoint reaches has only the seed to say what it is."""
        ours, theirs = self._sides(link)
        loadable = ours.constant is not None or (
            theirs.kept and theirs.role != "attribute" and not self._is_repacked(link)
        )
        alike = sorted(ours.shape_of(link.ours)) == sorted(theirs.shape_of(link.theirs))
        return ours.floating and loadable and alike and self.aimed(link) is not None

    def groups(self, reweighted: bool | None = None) -> list[Group]:
        """Those that can matter on the first weights, or else only on others; with None, both."""
        found: dict[Hashable, Group] = defaultdict(lambda: Group([], []))
        for part, link in self.links.items():
            if self._is_open(link):
                group = found[part if part in self.named else tuple(sorted(self.ours[part.weight].shape_of(part)))]
                group.members.append(part)
                group.slots.append(link.theirs)
        strays = self._hiding_places()
        for number in sorted(strays):
            weight = self.theirs[number]
            if (key := tuple(sorted(squeezed(weight.shape)))) in found and (
                weight.is_learned or weight.constant is not None
            ):
                found[key].slots.append(Part(number))
                strays.remove(number)
        for number, weight in self._missing().items():
            if (key := tuple(sorted(squeezed(weight.shape)))) in found and weight.floating and not strays:
                found[key].members.append(Part(number))
        groups = (group if reweighted is None else self._telling(group, reweighted) for group in found.values())
        return [group for group in groups if self._has_a_choice(group)]

    def _telling(self, group: Group, reweighted: bool) -> Group:
        """Equal constants may be in any order until they move. By then a case has proved the rest."""
        constant = [part for part in group.members if self.ours[part.weight].constant_in(part) is not None]
        others = [self.links[part] for part in group.members if part not in constant and part in self.links]
        unequal = (part in self.links and not self._is_equal(self.links[part]) for part in constant)
        mixed = any(unequal) or any(self.theirs[k.theirs.weight].constant_in(k.theirs) is not None for k in others)
        if not reweighted and (mixed or any(self.ours[part.weight].name in self.states for part in constant)):
            return group
        members = constant if reweighted else [part for part in group.members if part not in constant]
        taken = {self.links[part].theirs for part in group.members if part not in members and part in self.links}
        return Group(members, [slot for slot in group.slots if slot not in taken])

    def _has_a_choice(self, group: Group) -> bool:
        pairs = [(ours, theirs) for ours in group.members for theirs in group.slots if self.may_pair(ours, theirs)]
        shared = any(len({pair[side] for pair in pairs}) < len(pairs) for side in (0, 1))
        return shared or any(self.may_transpose(*pair) for pair in pairs)

    def sliced(self, reweighted: bool) -> list[Link]:
        """The slices that may as well lie otherwise, since their values do not show where each ends."""
        found = []
        for pack in packs.by_pack([link for link in self.links.values() if link.ours.length or link.theirs.length]):
            runs, lengths = self._pack_of(pack[0]).runs, packs.lengths(pack)
            shown = len(runs) == len(pack) or (len(runs) > 1 and len(set(lengths)) == 1)
            found += pack if not shown and all(map(self._is_equal, pack)) == reweighted else []
        return found

    def _pack_of(self, link: Link) -> Weight:
        return self._sides(link)[0 if link.ours.length else 1]

    def may_lie(self, link: Link) -> bool:
        """Whether the values of the pack allow the slice there."""
        if len(self._pack_of(link).runs) < 2:
            return True
        part = packs.sliced(link)[0]
        return (
            part.turns == 1
            and self._pack_of(link).constant_in(part) is not None
            and self.may_pair(link.ours, link.theirs)
        )

    def with_links(self, links: Sequence[Link], without: Sequence[Part]) -> "Pairing":
        """These in place of the links of those parts."""
        other = copy.copy(self)
        other.links = {p: link for p, link in self.links.items() if p not in without} | {k.ours: k for k in links}
        other.named = self.named | {k.ours for k, old in zip(links, without, strict=False) if old in self.named}
        other.tried = self.tried | {link.ours for link in links}
        return other

    def _numbered(self) -> Iterator[tuple[Link, Link, bool]]:
        """Each two links between names that differ only in their numbers, with whether the orders agree."""
        families = defaultdict(list)
        for link in self.links.values():
            ours, theirs = self._sides(link)
            families[names.stem(ours.name), names.stem(theirs.name), ours.shape].append(link)
        for first, second in (pair for family in families.values() for pair in combinations(family, 2)):
            orders = [
                names.precedes(a.name, b.name) for a, b in zip(self._sides(first), self._sides(second), strict=True)
            ]
            if None not in orders:
                yield first, second, orders[0] == orders[1]

    def against_names(self) -> str:
        """A pair that runs have found, and that a word or a number in the names speaks against."""
        against = [link for part, link in self.links.items() if self.hinted.get(part, link.theirs) != link.theirs]
        against += [first for first, _, agree in self._numbered() if not agree and first.ours in self.tried]
        return next((f"{theirs.name} is the reference's {ours.name}" for ours, theirs in map(self._sides, against)), "")

    def by_order(self, reweighted: bool) -> list[str]:
        """The weights whose counterpart is a guess, and can matter to such a case."""
        parts = [part for group in self.groups(reweighted) for part in group.members]
        parts += [link.ours for link in self.sliced(reweighted)]
        return list(dict.fromkeys(self.ours[part.weight].name for part in parts))

    def nameless(self, numbers: Sequence[int]) -> list[str]:
        """Those of these weights whose counterpart is a guess, without even numbers in both names to agree with it."""
        numbered = {link.ours for *links, agree in self._numbered() if agree for link in links}
        guessed = {part for group in self.groups() for part in group.members} - numbered
        return [self.ours[n].name for n in numbers if Part(n) in guessed]

    def doubt(self, draws_in_call: bool) -> str:
        """Why a weight without a counterpart may be all that a difference in values shows, if it may."""
        spare = [weight.name for weight in self._spare().values() if weight.random]
        missing = [weight.name for weight in self._missing().values() if weight.constant is None]
        if missing and draws_in_call:
            return f"the weights cannot be matched: the candidate seems to draw its {listed(missing)} when first called"
        if missing and spare and not self.same_draws:
            return f"the weights cannot be matched: the reference has {listed(missing)}, the candidate {listed(spare)}"
        return ""

    @property
    def missing(self) -> list[str]:
        return [weight.name for weight in self._missing().values()]

    def hint(self) -> str:
        return f"no weight of the candidate matches the reference's {listed(self.missing)}" if self.missing else ""
