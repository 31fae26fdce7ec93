"""What the names of two models' weights say about which is which."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from kernvet.problems.weights import Weight, squeezed

Named = Mapping[int, Weight]  # by their numbers in an inventory
POSITION = re.compile(r"(?<![^.])\d+(?![^.])")  # in a list of layers
NUMBER = re.compile(r"\d+")
WORD = re.compile(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*")


def words(name: str) -> list[str]:
    return [word.lower() for word in WORD.findall(name)]


def grouped(weights: Named, key: Callable[[Weight], Hashable]) -> dict[Hashable, list[int]]:
    found = defaultdict(list)
    for number, weight in weights.items():
        found[key(weight)].append(number)
    return found


def positions(weight: Weight) -> tuple[int, ...]:
    return tuple(map(int, POSITION.findall(weight.name)))


def namesakes(ours: Named, theirs: Named) -> dict[int, int]:
    """Those of one name and shape. Among layers that were numbered anew, only the order counts."""
    renumbered, found = _renumbered(ours, theirs), dict[int, int]()

    def key(weight: Weight) -> str:
        return stem(weight.name) if _list_of(weight) in renumbered else weight.name

    others = grouped(theirs, key)
    for name, numbers in grouped(ours, key).items():
        sides = [sorted(ns, key=lambda n: _numbers(ws[n].name)) for ws, ns in ((ours, numbers), (theirs, others[name]))]
        if [squeezed(ours[n].shape) for n in sides[0]] == [squeezed(theirs[n].shape) for n in sides[1]]:
            found |= dict(zip(*sides, strict=True))
    left = [w for n, w in ours.items() if n not in found] + [w for n, w in theirs.items() if n not in found.values()]
    return {number: other for number, other in found.items() if not any(_shortens(ours[number], w) for w in left)}


def _list_of(weight: Weight) -> str | None:
    return weight.name[: found.start()] if (found := NUMBER.search(weight.name)) else None


def _renumbered(ours: Named, theirs: Named) -> set[Hashable]:
    """The lists in which each side has a number, or a shape under one name, that the other has not."""
    found, others = set(), grouped(theirs, _list_of)
    for name, numbers in grouped(ours, _list_of).items():
        sides = [ours[n] for n in numbers], [theirs[n] for n in others[name]]
        first, second = ({_numbers(weight.name) for weight in side} for side in sides)
        shapes = {weight.name: sorted(squeezed(weight.shape)) for weight in sides[0]}
        clash = any(shapes.get(w.name) not in (None, sorted(squeezed(w.shape))) for w in sides[1])
        if name is not None and (clash or (first - second and second - first)):
            found.add(name)
    return found


def _shortens(weight: Weight, other: Weight) -> bool:
    """As `bias` may stand for a `conv.bias` that has no namesake."""
    return other.name.endswith(f".{weight.name}") and squeezed(other.shape) == squeezed(weight.shape)


def numbered_alike(ours: Named, theirs: Named) -> tuple[set[int], set[int]]:
    """Of each side, those in whose names every number means what it means on the other."""
    used: dict[Hashable, tuple[set[Hashable], set[Hashable]]] = defaultdict(lambda: (set(), set()))

    def counters(weight: Weight) -> dict[Hashable, Hashable]:
        counted = {stem(word): word for word in words(weight.name) if NUMBER.search(word)}
        return dict([(len(positions(weight)), positions(weight)), *counted.items()])

    for side, weights in enumerate((ours, theirs)):
        for counter, value in (entry for weight in weights.values() for entry in counters(weight).items()):
            used[counter][side].add(value)
    other = {counter for counter, (first, second) in used.items() if first and second and first != second}
    first, second = ({n for n, w in side.items() if other.isdisjoint(counters(w))} for side in (ours, theirs))
    return first, second


def kin(ours: Named, theirs: Named) -> Iterator[dict[int, int]]:
    """For each shape in each layer, the pairs with a word that no look-alike has, as `gate` and `gate_proj`."""

    def key(weight: Weight) -> Hashable:
        return tuple(sorted(squeezed(weight.shape))), positions(weight)

    others = grouped(theirs, key)
    for alike, numbers in grouped(ours, key).items():
        first, second = _own_words(ours, numbers), _own_words(theirs, others[alike])
        pairs = sorted({(first[word], second[word]) for word in first if word in second})
        mine, yours = Counter(pair[0] for pair in pairs), Counter(pair[1] for pair in pairs)
        yield {number: other for number, other in pairs if mine[number] == yours[other] == 1}


def _own_words(weights: Named, numbers: Sequence[int]) -> dict[str, int]:
    counts = Counter(word for number in numbers for word in set(words(weights[number].name)))
    return {word: number for number in numbers for word in words(weights[number].name) if counts[word] == 1}


def spelled(pack: Weight, members: Named) -> list[int]:
    """The members that a name lists, in its order: by their words as `gate_up` does, or by initials as `qkv` does."""
    own = _own_words(members, [n for n, weight in members.items() if positions(weight) == positions(pack)])
    initials = defaultdict(set)
    for word, number in own.items():
        initials[word[0]].add(number)
    options = [list(dict.fromkeys(own[word] for word in words(pack.name) if word in own))]
    options += [
        [min(initials[c]) for c in word] for word in words(pack.name) if all(len(initials[c]) == 1 for c in word)
    ]
    return next((option for option in options if len(set(option)) == len(option) > 1), [])


def stem(name: str) -> str:
    return NUMBER.sub("#", name)


def _numbers(name: str) -> tuple[int, ...]:
    return tuple(map(int, NUMBER.findall(name)))


def precedes(first: str, second: str) -> bool | None:
    """By their numbers. None unless they differ in those alone."""
    return _numbers(first) < _numbers(second) if first != second and stem(first) == stem(second) else None
