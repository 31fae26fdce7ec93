"""Several weights that one side holds as slices of one tensor."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import permutations

from kernvet.core.protocol import Part
from kernvet.probes import names
from kernvet.problems.weights import Link, Weight, squeezed

MOST_ORDERED = 4  # slices of one tensor whose every order is tried

Slices = dict[int, tuple[Part, bool]]  # by each member's number: its part, and whether that holds it transposed


def fit(pack: Weight, axis: int, member: Weight) -> tuple[int, bool] | None:
    """The length that the member would take along this axis, and whether it would have to be transposed."""
    length, rest = divmod(math.prod(member.shape) * pack.shape[axis], math.prod(pack.shape))
    taken, own = squeezed((*pack.shape[:axis], length, *pack.shape[axis + 1 :])), squeezed(member.shape)
    if rest or not 0 < length < pack.shape[axis]:
        return None
    return (length, False) if taken == own else (length, True) if len(own) == 2 and taken == own[::-1] else None


def lay(number: int, pack: Weight, axis: int, members: Mapping[int, Weight]) -> Slices:
    """One after the other. Empty unless they fill it."""
    found, start = {}, 0
    for member, weight in members.items():
        if (fitted := fit(pack, axis, weight)) is None:
            return {}
        found[member] = Part(number, axis, start, fitted[0]), fitted[1]
        start += fitted[0]
    return found if start == pack.shape[axis] else {}


def find(number: int, pack: Weight, free: Mapping[int, Weight], by_name: bool) -> Iterator[Slices]:
    """Ways to fill it with weights that have no counterpart yet, one for each axis."""
    for axis in range(len(pack.shape)):
        fitting = {n: w for n, w in free.items() if fit(pack, axis, w)}
        namesakes = [n for n, w in fitting.items() if w.last_name == pack.last_name]
        of_one_rank = names.grouped(fitting, lambda w: len(squeezed(w.shape))).values()  # a bias would fit as a row
        orders = [names.spelled(pack, fitting)] if by_name else [namesakes, *of_one_rank, list(fitting)]
        tails = (order[at:] for order in orders for at in range(1 if by_name else len(order)))
        chosen = (_filling(number, pack, axis, {n: free[n] for n in tail}) for tail in tails)
        if found := next(filter(None, chosen), None):
            yield found


def _filling(number: int, pack: Weight, axis: int, waiting: dict[int, Weight]) -> Slices:
    """At each place the first member that has the value which is there, or else the first that may have any."""
    chosen, start = {}, 0
    while start < pack.shape[axis]:
        options: list[tuple[bool, int, int, int]] = []
        for member, weight in waiting.items():
            part = Part(number, axis, start, (fit(pack, axis, weight) or (0,))[0])
            value = pack.constant_in(part)
            if start + part.length <= pack.shape[axis] and (value == weight.constant or weight.random or pack.random):
                options.append((value != weight.constant and not pack.random, len(options), member, part.length))
        if not options:
            return {}
        *_, member, length = min(options)
        chosen[member], start = waiting.pop(member), start + length
    return lay(number, pack, axis, chosen)


def sliced(link: Link) -> tuple[Part, bool]:
    """The side of the link that is a slice, and whether that is the reference's."""
    return (link.ours, True) if link.ours.length else (link.theirs, False)


def by_pack(links: Sequence[Link]) -> list[list[Link]]:
    found = defaultdict(list)
    for link in sorted(links, key=lambda link: sliced(link)[0].start):
        found[sliced(link)[0].weight, sliced(link)[1]].append(link)
    return list(found.values())


def lengths(pack: Sequence[Link]) -> tuple[int, ...]:
    return tuple(sliced(link)[0].length for link in pack)


def layouts(links: Sequence[Link], ordered: bool) -> Iterator[dict[Part, Link]]:
    """Other ways for these slices to lie, the present one first, each by the reference's present parts.

    Unless they are `ordered`, slices of other lengths come in every order. They take one turn, one for each element, or
    one for each head.
    """
    found = by_pack(links)
    usual = lengths(found[0]) if found else ()
    most = math.gcd(*(length for pack in found for length in lengths(pack))) or 1
    for turns in dict.fromkeys([1, most, *(count for count in range(2, most) if most % count == 0)]):
        for order in [usual] if ordered or len(usual) > MOST_ORDERED else dict.fromkeys(permutations(usual)):
            yield {old: new for pack in found for old, new in _relaid(pack, order, turns)}


def _relaid(pack: Sequence[Link], order: Sequence[int], turns: int) -> Iterator[tuple[Part, Link]]:
    waiting, start = list(pack), 0
    for length in order if sorted(order) == sorted(lengths(pack)) else lengths(pack):
        link = waiting.pop(lengths(waiting).index(length))
        part, is_ours = sliced(link)
        part, start = replace(part, start=start, turns=turns), start + length
        yield link.ours, replace(link, ours=part) if is_ours else replace(link, theirs=part)
