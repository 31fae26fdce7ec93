"""Finds races between the warps of one program: a load of what another warp stored, with no barrier between them.

The launch is rehearsed once to find such loads. It then runs with each of them reading what the store replaced, as it
may on a GPU, and there is a race only if that leaves other bits.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from triton.runtime.interpreter import InterpretedFunction

from kernvet.backends.meter import Meter, note
from kernvet.backends.triton import races
from kernvet.backends.triton.barriers import Code, Site
from kernvet.backends.triton.device import Index, device
from kernvet.backends.triton.errors import Race, forget
from kernvet.backends.triton.regions import Memory, Region, all_inside, difference, regions_of, restore, split, written
from kernvet.backends.triton.scheduler import execute
from kernvet.backends.triton.values import Shape
from kernvet.core.aborts import Abort, NotEmulated, OutOfBounds, OverBudget

_LANE_BITS = 21  # a stamp is a store's number above that of a lane; a block has at most 2**20
_ANY_LANE = (1 << _LANE_BITS) - 1  # for an element that several lanes stored to
SITE_TICKS = 300  # of following one site of a trace through the compiled code


class Hazard(Enum):
    CERTAIN = auto()  # only other warps than the one that stored it load the element
    PARTIAL = auto()  # others load it too, as all warps do a scalar
    POSSIBLE = auto()  # the layouts or the barriers are not known


class Conflict(NamedTuple):
    program: Index
    element: str
    store: Site
    load: Site


@dataclass
class _Trace:
    """What a program has done since its last `tl.debug_barrier`."""

    sites: list[Site] = field(default_factory=list)
    stale_since: int | None = None  # the first store that a load of it has missed
    fresh: set[int] = field(default_factory=set)  # the warps that made such stores, and so did not miss them


class _Access(NamedTuple):
    trace: _Trace
    place: int  # in the trace
    shape: Shape
    width: int

    @property
    def site(self) -> Site:
        return self.trace.sites[self.place]


class _Shadow:
    """Of a region: each cell's latest store, and the bytes that it replaced."""

    def __init__(self, region: Region) -> None:
        self.stamps, self.replaced = region.blank(), np.zeros(region.bytes.shape, np.uint8)
        self.witnessed = np.zeros(region.bytes.shape, bool)  # stored by a warp that missed all that was made stale


class Watch:
    """Notes a conflict of each hazard, and makes the loads of the `stale` one miss their stores."""

    def __init__(self, regions: list[Region], code: Callable[[], Code], stale: Hazard | None) -> None:
        self.conflicts: dict[Hazard, Conflict] = {}
        self.shadows: dict[Region, _Shadow] = {}
        self._regions, self._code, self._stale = regions, code, stale
        self._traces: dict[Index, _Trace] = {}
        self._stores: list[_Access] = []
        self._missed: list[tuple[np.ndarray, np.ndarray]] = []  # lanes of the current load, and their stale bytes

    # The interpreter's calls.

    def barrier(self) -> None:
        self._traces.pop(device.program.index, None)

    def passing(self, kind: str) -> _Trace:
        trace = self._traces.setdefault(device.program.index, _Trace())
        trace.sites.append(Site.here(kind))
        return trace

    def opening(self, kind: str, shape: Shape, mask: np.ndarray | None, width: int) -> None:
        """Also of an access that is masked off, since the compiled code goes through it."""
        trace = self.passing(kind)
        self._access = _Access(trace, len(trace.sites) - 1, shape, width)
        self._lanes = np.arange(math.prod(shape)) if mask is None else np.flatnonzero(mask)

    def entering(self, kind: str, addresses: np.ndarray, span: tuple[int, int], width: int) -> None:
        addresses = addresses.ravel()
        parts = split(self._regions, addresses, span, width)
        if kind in ("store", "atomic") and not all_inside(parts, addresses):
            raise NotEmulated("it writes through a pointer made from an integer")
        for region, inside in parts:
            picks = np.arange(inside.size) if inside is addresses else np.flatnonzero(np.isin(addresses, inside))
            if kind in ("store", "atomic"):
                self._store(region, inside - region.start, self._lanes[picks], plain=kind == "store")
            elif kind == "load" and region in self.shadows:
                self._load(region, inside - region.start, picks)

    def writing(self, *_: np.ndarray) -> None:
        pass

    def seen(self, values: np.ndarray) -> np.ndarray:
        """What the current load finds, of the `values` in memory."""
        while self._missed:
            picks, stale = self._missed.pop()
            values.flat[picks] = stale.view(values.dtype).ravel()
        return values

    # Stores.

    def _store(self, region: Region, offsets: np.ndarray, lanes: np.ndarray, *, plain: bool) -> None:
        if region not in self.shadows:
            region.save()
            self.shadows[region] = _Shadow(region)
        shadow, cells, places = self.shadows[region], offsets >> region.shift, self._bytes(offsets)
        self._stores.append(self._access)
        stamp = len(self._stores) << _LANE_BITS
        shadow.stamps[region.cells(offsets + region.start, self._access.width)] = stamp | _ANY_LANE if plain else 0
        if plain:
            shadow.stamps[cells] = stamp | lanes
            shadow.stamps[cells[shadow.stamps[cells] != stamp | lanes]] = stamp | _ANY_LANE
            shadow.replaced[places] = region.bytes[places]
        if self._stale is Hazard.PARTIAL:
            shadow.witnessed[places] = self._witnesses(lanes)[:, None]

    def _witnesses(self, lanes: np.ndarray) -> np.ndarray:
        """Until the next barrier no warp hears of another, so what those that missed a store then write is exact."""
        trace, store = self._access.trace, self._access
        layout = None if trace.stale_since is None else self._code().layout(store.site, store.shape)
        if layout is None or self._has_barrier(trace.sites[trace.stale_since :]) is not False:
            return np.zeros(lanes.shape, bool)
        return ~np.isin(layout.warps[lanes], list(trace.fresh))

    def _bytes(self, offsets: np.ndarray) -> np.ndarray:
        return offsets[:, None] + np.arange(self._access.width)

    # Loads.

    def _load(self, region: Region, offsets: np.ndarray, picks: np.ndarray) -> None:
        shadow, load = self.shadows[region], self._access
        stamps = shadow.stamps[offsets >> region.shift]
        numbers = stamps >> _LANE_BITS
        for number in np.unique(numbers[numbers != 0]).tolist():
            if (store := self._stores[number - 1]).trace is not load.trace:
                continue
            hits = np.flatnonzero(numbers == number)
            whole = store.width == load.width >= 1 << region.shift
            stored = stamps[hits] & _ANY_LANE if whole else np.full(hits.shape, _ANY_LANE)
            for hazard, found in self._hazards(store, stored, self._lanes[picks[hits]]).items():
                if hazard not in self.conflicts:
                    element = region.element(region.start + int(offsets[hits[found][0]]))
                    self.conflicts[hazard] = Conflict(device.program.index, element, store.site, load.site)
                if hazard is self._stale:
                    self._missed.append((picks[hits[found]], shadow.replaced[self._bytes(offsets[hits[found]])]))
                    self._note_missed(store, stored[found])

    def _hazards(self, store: _Access, stored: np.ndarray, loaded: np.ndarray) -> dict[Hazard, np.ndarray]:
        """Which pairs of a lane that `stored` an element and a lane that `loaded` it have each hazard."""
        found = self._crossings(store, stored, loaded)
        crossing = functools.reduce(np.logical_or, found.values())
        if not crossing.any() or (barrier := self._has_barrier(store.trace.sites[store.place :])):
            return {}
        return {Hazard.POSSIBLE: crossing} if barrier is None else {h: at for h, at in found.items() if at.any()}

    def _crossings(self, store: _Access, stored: np.ndarray, loaded: np.ndarray) -> dict[Hazard, np.ndarray]:
        writers, readers = (self._code().layout(access.site, access.shape) for access in (store, self._access))
        if writers is None or readers is None:
            return {Hazard.POSSIBLE: np.ones(stored.shape, bool)}
        known = stored != _ANY_LANE
        differences = writers.warps[np.where(known, stored, 0)] ^ readers.warps[loaded]
        copies = readers.copies if readers.spreads else 0
        others = differences & ~copies != 0
        return {Hazard.CERTAIN: known & others, Hazard.PARTIAL: known & ~others & bool(copies), Hazard.POSSIBLE: ~known}

    def _has_barrier(self, sites: list[Site]) -> bool | None:
        device.ticks += len(sites) * SITE_TICKS
        return self._code().has_barrier(sites)

    def _note_missed(self, store: _Access, lanes: np.ndarray) -> None:
        if self._stale is Hazard.PARTIAL and (layout := self._code().layout(store.site, store.shape)):
            trace = store.trace
            trace.stale_since = store.place if trace.stale_since is None else min(trace.stale_since, store.place)
            trace.fresh.update(layout.warps[lanes].tolist())


# The inquiry.


def execute_watched(
    kernel: InterpretedFunction,
    values: dict[str, Any],
    sizes: tuple[int, ...],
    meter: Meter,
    listing: Callable[[], dict[str, Any]],
) -> None:
    """As `races.execute_watched`. The kernel is compiled only if a program loads what it has stored."""
    code = functools.cache(lambda: Code(listing()))
    inquiry = _Inquiry(kernel.__name__, functools.partial(execute, kernel, values, sizes), regions_of(values), code)
    inquiry.hold(meter)
    races.execute_watched(kernel, values, sizes, meter)
    if inquiry.doubt:
        note(meter.unchecked, f"{kernel.__name__} was not fully checked for races between warps: {inquiry.doubt}")
    if inquiry.race:
        if not inquiry.unlucky:
            raise Race(inquiry.race)
        note(meter.raced, inquiry.race)
        for region, left in inquiry.unlucky.items():
            region.bytes[:] = left


class _Inquiry:
    """It leaves memory as it was."""

    def __init__(self, name: str, run: Callable[..., None], regions: list[Region], code: Callable[[], Code]) -> None:
        self._name, self._run, self._regions, self._code = name, run, regions, code
        self.race = self.doubt = ""
        self.unlucky: Memory = {}  # what the race leaves, unless it ends the launch

    def hold(self, meter: Meter) -> None:
        self._meter = Meter(None if meter.limit is None else races.REPLAY_LIMITS * meter.limit, target=meter.target)
        self._meter.work = meter.rehearsed
        try:
            watch, usual = self._rehearse(None)
            for hazard in Hazard:
                if hazard in watch.conflicts and not self.race:
                    self._test(hazard, watch.conflicts[hazard], usual)
        except (Abort, Exception) as error:
            forget(error)
            self.doubt = "that costs too much" if isinstance(error, OverBudget) else str(error)
        meter.rehearsed = self._meter.work

    def _test(self, hazard: Hazard, conflict: Conflict, usual: Memory) -> None:
        try:
            watch, left = self._rehearse(hazard)
        except OutOfBounds as error:
            forget(error)
            self._conclude(conflict, f"it ends in this: {error}", proved=hazard is Hazard.CERTAIN)
            return
        if effect := difference(self._regions, left, usual):
            if hazard is Hazard.PARTIAL:
                shadows = watch.shadows.items()  # memory is as it was before the launch
                left = usual | {r: np.where(s.witnessed, left[r], usual.get(r, r.bytes)) for r, s in shadows}
            proof = None if hazard is Hazard.POSSIBLE else difference(self._regions, left, usual)
            self._conclude(conflict, proof or effect, proved=bool(proof))
            self.unlucky = left if proof else {}

    def _conclude(self, conflict: Conflict, effect: str, *, proved: bool) -> None:
        program, element, store, load = conflict
        if proved:
            self.race = (
                f"{self._name} has a race: in program {program}, one warp stores to {element} at {store}, and another "
                f"loads it at {load}, with no barrier between them on {self._meter.target}. If the load comes first, "
                f"{effect}"
            )
        else:
            self.doubt = f"the load at {load} may need a barrier after the store at {store}"

    def _rehearse(self, stale: Hazard | None) -> tuple[Watch, Memory]:
        device.warps = watch = Watch(self._regions, self._code, stale)
        try:
            self._run(self._meter, watch=watch)
            return watch, written(self._regions)
        finally:
            device.warps = None
            restore(self._regions, {})
