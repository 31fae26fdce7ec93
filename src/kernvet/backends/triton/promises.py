"""What a kernel tells the compiler: assertions, assumptions, and hints about the values in a block.

A false hint is only a suspicion, since most do no harm and many kernels have one. It matters where the compiled code
moves several elements with one instruction, so from then on the program's accesses are made as that code makes them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import triton.language as tl

from kernvet.backends.triton import formats
from kernvet.backends.triton.device import alone, device, source_line
from kernvet.backends.triton.errors import FalsePromise
from kernvet.backends.triton.values import Handle, truth


@dataclass
class Compiled:
    """What is known of the launch's compiled form."""

    arguments: list[Any]  # the compiler drops a hint on one of these
    widths: Callable[[], dict[str, int]]  # the bytes that one instruction moves, by "kind file:line"
    drops: Callable[..., bool]  # whether it does not make the load at these `source_spans`
    unchecked: Callable[[str], None]


def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    failed = ~_lanes(cond) if mask is None else _both(~_lanes(cond), _lanes(mask))
    if np.count_nonzero(failed):
        raise FalsePromise(f"device assertion failed{f' ({msg})' if msg else ''}, {_place()}")


def assume(cond: Any, *, or_zero: Callable[[], Any] | None = None) -> None:
    """Of `x > 0`, `or_zero` gives `x >= 0`. That is what it is written for, and a broadcast's stride is 0."""
    if _lanes(cond).all():
        return
    alone()
    ticks = device.ticks
    is_zero = or_zero is not None and _lanes(or_zero()).all()
    device.ticks = ticks
    if not is_zero:
        raise FalsePromise(f"tl.assume is false, which leaves the kernel's behaviour undefined, {_place()}")
    if device.compiled is not None:
        device.compiled.unchecked(f"the effect of the tl.assume at {source_line()}, which calls 0 positive")


def _lanes(condition: Any) -> np.ndarray:
    if not isinstance(condition, tl.tensor):
        return np.array([truth(condition)])
    return formats.decode(condition.handle.lanes, condition.dtype, 0).astype(bool, copy=False)


def _both(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    rank = max(a.ndim, b.ndim)
    a, b = (x.reshape(len(x), *[1] * (rank - x.ndim), *x.shape[1:]) for x in (a, b))
    return a & b


def _place() -> str:
    return f"in program {device.program.index} at {source_line()}"


# The hints. Each is tested on all programs' blocks, as signed integers, with the step between contiguous ones.


def multiple_of(input: Any, values: Any) -> Any:
    return _hint("tl.multiple_of", _are_multiples, input, values)


def max_contiguous(input: Any, values: Any) -> Any:
    return _hint("tl.max_contiguous", _are_runs, input, values)


def max_constancy(input: Any, values: Any) -> Any:
    return _hint("tl.max_constancy", lambda lanes, sizes, _: _are_runs(lanes, sizes, 0), input, values)


def _hint(name: str, holds: Callable[..., bool], input: Any, values: Any) -> Any:
    held, sizes = getattr(input, "handle", None), values if isinstance(values, tuple) else (values,)
    if device.program.false_hint or device.compiled is None or not isinstance(held, Handle):
        return input
    is_sized = len(sizes) == max(len(held.shape), 1) and all(type(size) is int and size > 0 for size in sizes)
    if is_sized and not held.dtype.is_floating() and not any(input is given for given in device.compiled.arguments):
        step = formats.storage(held.dtype.element_ty).itemsize if held.dtype.is_ptr() else 1
        if not holds(held.full.astype(np.int64).reshape(-1, *held.shape or (1,)), sizes, step):
            device.program.false_hint = f"{name} at {source_line()}"
    return input


def _are_multiples(lanes: np.ndarray, sizes: tuple[int, ...], step: int) -> bool:
    """It speaks of the first element of each contiguous run, and of a pointer's bytes.

    Where some axis is contiguous, the compiler has no use for what is said of the others.
    """
    runs = [_longest_run(lanes, axis, step) for axis in range(1, lanes.ndim)]
    axes = [axis for axis, run in enumerate(runs) if run > 1] or range(len(runs))
    return not any(np.count_nonzero(_groups(lanes, axis + 1, runs[axis])[..., 0] % sizes[axis]) for axis in axes)


def _are_runs(lanes: np.ndarray, sizes: tuple[int, ...], step: int) -> bool:
    return all(_longest_run(lanes, axis, step) >= min(n, lanes.shape[axis]) for axis, n in enumerate(sizes, start=1))


def _longest_run(lanes: np.ndarray, axis: int, step: int) -> int:
    """The largest power of two such that the axis falls into runs of that length."""
    if lanes.shape[axis] == 1:
        return 1
    breaks = (np.diff(lanes, axis=axis) != step).any(axis=tuple(set(range(lanes.ndim)) - {axis}))
    return int(np.gcd.reduce(np.flatnonzero(breaks) + 1, initial=lanes.shape[axis]))


def _groups(lanes: np.ndarray, axis: int, length: int) -> np.ndarray:
    """With `axis` cut into groups of `length`, as the last two axes."""
    moved = lanes.swapaxes(axis, -1)
    return moved.reshape(*moved.shape[:-1], -1, length)


# An access after a false hint.


def as_compiled(kind: str, pointers: Handle, mask: Handle | None) -> tuple[Handle, Handle | None]:
    """A vector instruction takes the address and the mask of its first lane for all."""
    if pointers.size == 1:
        return pointers, mask
    step = formats.storage(pointers.dtype.element_ty).itemsize
    width = device.compiled.widths().get(f"{kind} {Path(source_line()).name}", step)
    axes = [axis for axis, size in enumerate(pointers.shape, start=1) if size * step >= width > step]
    addresses, live = np.broadcast_arrays(pointers.full.view(np.int64), True if mask is None else mask.lanes)
    options = [_Vectors(addresses, live, axis, width, step) for axis in axes]
    if not options or any(vectors.are_aligned() and vectors.are_as_written() for vectors in options):
        return pointers, mask
    alone()
    vectors = max(options, key=_Vectors.fit)
    if len(options) > 1 and not vectors.fit():  # nothing shows along which axis they lie
        return pointers, mask
    relies = f"the {device.program.false_hint} is false, and the compiled {kind} relies on it"
    if not vectors.are_aligned():
        raise FalsePromise(f"misaligned address: {relies} to move {width} bytes at once, {_place()}")
    if kind == "store":
        raise FalsePromise(f"misplaced store: {relies}, so it writes other elements than it names, {_place()}")
    moved, live = (lanes.reshape(*lanes.shape[:-2], -1).swapaxes(vectors.axis, -1) for lanes in vectors.compiled)
    return Handle(moved.view(formats.ADDRESS), pointers.dtype, pointers.shape), Handle(live, tl.int1, pointers.shape)


class _Vectors:
    """The lanes of an access in groups of `width` bytes along one axis, as written and as compiled."""

    def __init__(self, addresses: np.ndarray, live: np.ndarray, axis: int, width: int, step: int) -> None:
        self.axis, self._width, self._step = axis, width, step
        self._addresses, self._live = (_groups(lanes, axis, width // step) for lanes in (addresses, live))
        self.compiled = (
            self._addresses[..., :1] + np.arange(0, width, step),
            self._live[..., :1].repeat(width // step, axis=-1),
        )

    def are_aligned(self) -> bool:
        return not np.count_nonzero((self._addresses[..., 0] % self._width != 0) & self._live[..., 0])

    def are_as_written(self) -> bool:
        addresses, live = self.compiled
        return not np.count_nonzero((live != self._live) | (live & (addresses != self._addresses)))

    def fit(self) -> int:
        """How many lanes follow their neighbour in memory."""
        return int(np.count_nonzero(np.diff(self._addresses) == self._step))
