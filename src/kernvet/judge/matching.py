"""Pairs look-alike weights by what they do.

With the same values in all of them, a right candidate is right however they are paired. One of the reference's is then
moved, and the candidate's tensor is looked for that must move with it. If there is none, no pairing would do.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from kernvet.core.protocol import Counterpart, Part
from kernvet.core.words import listed
from kernvet.probes import packs
from kernvet.probes.outcome import Outcome
from kernvet.probes.pairing import Group, Pairing
from kernvet.problems.weights import Link

MOST_TRIALS = 96  # of a small problem; n look-alikes take from n to about n * n / 2
DEAR = 3  # so many count for one at the largest load, or for one that is interpreted for a second


@dataclass(frozen=True)
class Trial:
    """The weights of one run."""

    pairing: Pairing  # of the weights that are in no group
    reweighted: bool  # those of them that start constant are moved too
    groups: Sequence[Group]
    moved: Part | None = None
    link: Link | None = None  # where the moved one goes, if anywhere
    precision: str | None = None  # in place of the check's

    @property
    def members(self) -> list[Part]:
        return [part for group in self.groups for part in group.members]

    def links(self, usual: Sequence[Link]) -> Iterator[Link]:
        """A spare tensor that is no parameter may be a constant of the kernel's, and is left alone."""
        pairing, members = self.pairing, set(self.members)
        linked = {link.theirs for link in pairing.links.values()}
        yield from (link for link in usual if link.ours not in members)
        for group in self.groups:
            slots = [slot for slot in group.slots if slot in linked or pairing.theirs[slot.weight].role == "parameter"]
            for source in [part for part in group.members if part != self.moved][:1]:
                yield from (self._aimed(pairing.link(source, slot)) for slot in slots)
        yield from [self._aimed(self.link)] if self.link else []  # last, so over what its slot was given

    def counterparts(self) -> dict[str, Counterpart]:
        """Of the states, only the moved one has a known place."""
        if self.link is None:
            return {}
        name = self.pairing.ours[self.link.ours.weight].name
        found = self.pairing.with_links([self.link], [self.link.ours]).counterparts(copying=True)
        return {name: found[name]} if name in found else {}

    def _aimed(self, link: Link) -> Link:
        """At the place where the slot takes its values."""
        holder = next((held for held in self.pairing.links.values() if held.theirs == link.theirs), None)
        aimed = holder and self.pairing.aimed(holder)
        return replace(link, theirs=aimed.theirs, early=aimed.early) if aimed else link


@dataclass(frozen=True)
class Match:
    """With none of these, the runs could not tell."""

    pairing: Pairing | None = None  # under which every trial held
    refuted: bool = False  # no other pairing would do
    against: str = ""  # a pair that the trials need, and that the names speak against


class Unsure(Exception):
    """A trial could not be judged, or there were too many."""


class Matching:
    def __init__(self, pairing: Pairing, reweighted: bool, load: float, run: Callable[[Trial], Outcome]) -> None:
        self.pairing, self.reweighted, self._load, self._run, self._trials = pairing, reweighted, load, run, 0.0
        self._precision: str | None = None  # of a candidate that would fail every trial for its arithmetic alone

    def match(self) -> Match:
        try:
            return self._match()
        except Unsure:
            return Match()

    def _match(self) -> Match:
        first = self.pairing
        linked = {link.theirs for link in first.links.values()}
        groups, sliced = first.groups(self.reweighted), first.sliced(self.reweighted)
        spare = [slot for group in groups for slot in group.slots if slot not in linked]
        kinds = {tuple(sorted(packs.lengths(pack))) for pack in packs.by_pack(sliced)}
        ordered = all(link.ours in first.named for link in sliced) or all(len(set(kind)) == 1 for kind in kinds)
        for layout in packs.layouts(sliced, ordered):
            pairing = first.with_links(list(layout.values()), list(layout))
            trial = Trial(pairing, self.reweighted, pairing.groups(self.reweighted))
            possible = all(pairing.may_lie(link) for link in layout.values())
            if possible and (spare or self._holds(trial)) and (found := self._assign(trial)):
                return Match(against=against) if (against := found.against_names()) else Match(found)
        # A spare constant may be the counterpart that no trial wrote, and each kind of pack may lie in its own way.
        alone = sum(len(group.members) for group in groups) == 1
        all_written = alone or all(first.theirs[slot.weight].random for slot in spare)
        all_laid = len(kinds) <= 1 and not first.unclear and (ordered or len(min(kinds)) <= packs.MOST_ORDERED)
        return Match(refuted=all_written and (all_laid or not sliced))

    def _assign(self, trial: Trial) -> Pairing | None:
        """None if some member has no counterpart."""
        found: dict[Part, Link | None] = {}
        for group in trial.groups:
            for member in group.members:
                taken = {link.theirs for link in found.values() if link}
                options = sorted(
                    self._options(trial.pairing, group, member), key=lambda k: bool(k and k.theirs in taken)
                )
                for option in options:
                    if self._holds(replace(trial, moved=member, link=option)):
                        break
                else:
                    return None
                if option and option.theirs in taken:
                    raise Unsure
                found[member] = option
        paired = [part for part, link in found.items() if link]
        return trial.pairing.with_links([*filter(None, found.values())], [*paired, *found])

    def _options(self, pairing: Pairing, group: Group, member: Part) -> Iterator[Link | None]:
        """The proposal first. Where the candidate has fewer, it may rightly lack one that has no effect."""
        proposed = pairing.links[member].theirs if member in pairing.links else None
        for slot in sorted(group.slots, key=lambda slot: slot != proposed):
            if slot == proposed or pairing.may_pair(member, slot):
                yield pairing.link(member, slot)
                yield from [pairing.link(member, slot, transposed=True)] * pairing.may_transpose(member, slot)
        yield from [None] * (len(group.members) > len(group.slots))

    def _holds(self, trial: Trial) -> bool:
        if self._trials >= MOST_TRIALS:
            raise Unsure
        outcome = self._run(replace(trial, precision=self._precision))
        self._trials += max(1.0, DEAR * (self._load + outcome.effort))
        if not (outcome.held or outcome.differs_in_values):
            raise Unsure
        cheaper = outcome.comparison.behaves_like if outcome.comparison else None
        self._precision = cheaper or self._precision
        return outcome.held or cheaper is not None


def doubt(pairing: Pairing, reweighted: bool, match: Match | None) -> str:
    """Why a difference in values may come from a wrong guess.

    A trial may hide what the first weights show, so there the pairs are proved only if the names' numbers agree.
    """
    proved = match and match.pairing and (reweighted or not pairing.nameless(pairing.wanted))
    if proved or (match and match.refuted) or not (guessed := pairing.by_order(reweighted)):
        return ""
    if match and match.against:
        return f"the weights cannot be matched for sure: it is right only if {match.against}, in spite of the names"
    return by_order(guessed)


def by_order(guessed: Sequence[str]) -> str:
    return f"the weights cannot be matched for sure: {listed(guessed)} could only be paired by order" if guessed else ""
