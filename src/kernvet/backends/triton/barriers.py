"""Lays what a program did over its compiled code: which warp has each lane, and whether a barrier lay between."""

import ast
import functools
import linecache
import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from kernvet.backends.triton.device import HELPERS, TRITON_FOLDER
from kernvet.backends.triton.values import Shape

EXACT_COPIES = 2  # a pipelined store and one copy after its loop; of more copies, some may run masked off
Paths = frozenset[tuple[int, bool]]  # the step at which each may stand, and whether it has passed a barrier


# Sites: what names an access both here and in the compiled code.


class Site(NamedTuple):
    kind: str  # "load", "store" or "loop"
    calls: tuple[tuple[str, int], ...]  # the file and first line of each of the user's statements, innermost first

    @classmethod
    def of(cls, kind: str, calls: Iterable[tuple[str, int]]) -> "Site":
        own = ((file, line) for file, line in calls if not file.startswith(TRITON_FOLDER))
        return cls(kind, tuple((file, _statements(file).get(line, line)) for file, line in own))

    @classmethod
    def here(cls, kind: str) -> "Site":
        calls = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if HELPERS in frame.f_code.co_freevars and frame.f_code.co_name == f"{HELPERS}kernel":
                calls.append((frame.f_code.co_filename, frame.f_lineno))
            frame = frame.f_back
        return cls.of(kind, calls)

    def __str__(self) -> str:
        return ", called from ".join(f"{file}:{line}" for file, line in self.calls)


@functools.cache
def _statements(file: str) -> dict[int, int]:
    """The first line of each line's statement: the compiler and Python blame different lines of a long one."""
    try:
        nodes = [node for node in ast.walk(ast.parse("".join(linecache.getlines(file)))) if isinstance(node, ast.stmt)]
    except SyntaxError:
        return {}
    return {line: node.lineno for node in nodes for line in range(node.lineno, (node.end_lineno or 0) + 1)}


# Layouts.


@dataclass(frozen=True)
class Layout:
    """Where a block is too small for all warps, several hold each lane. All load it, and the first stores it."""

    warps: np.ndarray  # the first that holds each lane
    copies: int  # the bits of a warp's number that make no difference to what it holds
    spreads: bool  # whether the others' copies of a load can have any effect


def _layout(accesses: list[dict[str, Any]]) -> Layout | None:
    """None unless the accesses agree."""
    layouts = [(_warps(access), sum(1 << i for i, x in enumerate(access["across"]) if not x)) for access in accesses]
    if not layouts or layouts[0][0] is None:
        return None
    warps, copies = layouts[0]
    agree = all(np.array_equal(warps, others) and copies == bits for others, bits in layouts)
    return Layout(warps, copies, any(access["spreads"] for access in accesses)) if agree else None


def _warps(access: dict[str, Any]) -> Any:
    lanes, warps = np.zeros(1, np.int64), np.zeros(1, np.int64)
    for flip, warp in [(x, 0) for x in access["within"]] + [(x, 1 << i) for i, x in enumerate(access["across"])]:
        if flip:
            lanes, warps = np.concatenate([lanes, lanes ^ flip]), np.concatenate([warps, warps | warp])
    order = np.argsort(lanes)
    return warps[order] if np.array_equal(lanes[order], np.arange(math.prod(access["shape"]))) else None


# The compiled code.


class Code:
    """Of `listing.read`'s result."""

    def __init__(self, listing: dict[str, Any]) -> None:
        self._successors, self._barriers = listing["successors"], frozenset(listing["barriers"])
        self._accesses: dict[Site, list[dict[str, Any]]] = defaultdict(list)
        for access in listing["accesses"]:
            self._accesses[Site.of(access["kind"], (call[:2] for call in access["calls"]))].append(access)
        self._steps = {site: frozenset(access["step"] for access in found) for site, found in self._accesses.items()}
        regions = {site: {listing["regions"][step] for step in steps} for site, steps in self._steps.items()}
        self._pipelined = {site for site in regions if len(regions[site]) > 1}
        self._stores = frozenset(
            step
            for site, steps in self._steps.items()
            if site.kind == "store" and (site not in self._pipelined or len(steps) <= EXACT_COPIES)
            for step in steps
        )
        self.layout, self._advance = functools.cache(self._layout), functools.cache(self._advanced)

    def _layout(self, site: Site, shape: Shape) -> Layout | None:
        return _layout([access for access in self._accesses.get(site, ()) if tuple(access["shape"]) == shape])

    def has_barrier(self, trace: list[Site]) -> bool | None:
        """Between the first and the last of a program's sites. None if that depends on what the trace does not show.

        The compiler moves loads past each other, so paths are held only to the stores and to the last site. The other
        loads may then show that a barrier was passed, but never that none was.
        """
        first, last = trace[0], trace[-1]
        between = [site for site in trace[1:-1] if site in self._steps]
        anchors = [site for site in between if site.kind == "store" or site == last]
        passed = self._follow(first, anchors, last)
        if passed == {False}:
            # The loads of one statement share a site, and this may be the one that the compiler has put last.
            rest = -(anchors.count(last) + 1) % len({str(access["calls"]) for access in self._accesses[last]})
            if rest and self._follow(first, anchors + [last] * rest, last) != {False}:
                return None
            loops = [site for site in trace if site.kind == "loop"]
            # A pipelined loop loads for iterations that it never makes, so copies cannot be counted across its end.
            return None if last in self._pipelined and len(loops) > len(set(loops)) else False
        return True if passed == {True} or self._follow(first, between, last) == {True} else None

    def _follow(self, first: Site, between: list[Site], last: Site) -> set[bool]:
        paths: Paths = frozenset((step, False) for step in self._steps.get(first, ()))
        for site in (*between, last):
            paths = self._advance(paths, site, last)
            if all(passed for _, passed in paths):
                break
        return {passed for _, passed in paths}

    def _advanced(self, paths: Paths, site: Site, last: Site) -> Paths:
        """To the next step of `site`, and past no step of a store or of `last`, which the trace would have shown."""
        goals, walls = self._steps.get(site, frozenset()), self._stores | self._steps.get(last, frozenset())
        seen: set[tuple[int, bool]] = set()
        ahead = list(paths)
        while ahead:
            step, passed = ahead.pop()
            for path in {(to, passed or to in self._barriers) for to in self._successors[step]} - seen:
                seen.add(path)
                if path[0] not in walls and (path[0] not in goals or site.kind == "store"):
                    ahead.append(path)
        return frozenset(path for path in seen if path[0] in goals)
