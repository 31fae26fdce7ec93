"""How each storage of a test came by its bytes: from an op that can be run again, from a kernel, or from outside."""

import ctypes
import sys
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from kernvet.backends import launches, meter
from kernvet.backends.launches import Launch
from kernvet.backends.standin import places
from kernvet.backends.tracer import REFILLS
from kernvet.core.result import RAW_POINTER
from kernvet.numerics.backward import COMPOSITE, is_composite
from kernvet.numerics.families import Family
from kernvet.numerics.ops import Signature, bind, in_backward, map_tensors, products, results_of, signature, tensors_in
from kernvet.numerics.shadow import ByStorage, Watcher
from kernvet.tensors.transport import custom_kernel, is_plain

MOST_STEPS = 200_000  # of one test: each takes about a kilobyte
MOST_BYTES = 2**30  # of the copies that are held at one time
IDLE_CALLS = 3  # of a native function that changed no tensor, after which it is taken for no kernel
FILLS = REFILLS | {"normal", "uniform", "random", "exponential"}
TO_PYTHON = ("numpy", "tolist", "__array__")


class Origin(Enum):
    BLANK = auto()
    GIVEN = auto()  # it was there before the test, or came from Python, NumPy or a file
    DRAWN = auto()
    OP = auto()
    KERNEL = auto()
    LOST = auto()  # from an op that cannot be run again, or that the tape had no room for


@dataclass(eq=False, slots=True)
class Value:
    """What one storage held from one write to the next."""

    origin: Origin
    nbytes: int
    dtype: torch.dtype
    step: "Step | None" = None
    slot: int = 0  # among its step's results
    data: UntypedStorage | None = None  # a copy, where no op can make it again
    checksum: int | None = None
    lent: "Step | None" = None  # a kernel that was handed this constant, and left it as it was

    @property
    def reads(self) -> list["Value"]:
        return self.step.reads if self.step else []

    @property
    def after_kernel(self) -> bool:
        return self.step is not None and self.step.after_kernel


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: torch.Size
    stride: tuple[int, ...]
    offset: int
    nbytes: int  # of the storage
    device: torch.device
    conj: bool
    neg: bool

    @classmethod
    def of(cls, t: Tensor) -> "Layout":
        nbytes, offset = t.untyped_storage().nbytes(), int(t.storage_offset())
        return cls(t.dtype, t.shape, t.stride(), offset, nbytes, t.device, t.is_conj(), t.is_neg())

    def over(self, storage: UntypedStorage) -> Tensor:
        with torch._C._DisableTorchDispatch():
            tensor = torch.empty(0, dtype=self.dtype, device=self.device)
            tensor.set_(storage, self.offset, self.shape, self.stride)
            tensor = tensor.conj() if self.conj else tensor
            return tensor._neg_view() if self.neg else tensor


@dataclass(frozen=True, slots=True)
class View:
    value: Value
    layout: Layout


@dataclass(eq=False, slots=True)
class Step:
    """An op, whose tensor arguments are views; or a kernel, which has no `func`."""

    number: int
    name: str
    reads: list[Value]
    after_kernel: bool
    func: Any = None
    args: dict[str, Any] = field(default_factory=dict)
    results: list[Layout] = field(default_factory=list)  # of a kernel, its arguments, where they can be seen
    overwrites: list[Value] = field(default_factory=list)
    work: float = 0.0  # in elements
    backward: bool = False
    is_kernel: bool = False
    tf32: bool = False  # the kernel multiplied in TF32
    random: bool = False  # the kernel drew random numbers
    halved: bool | None = None  # the kernel rounded to 16 bits; None where that cannot be seen


def checksum(storage: UntypedStorage) -> int:
    """With no op, since a library may have put its own kernels in the place of torch's."""
    host = storage.cpu()
    return zlib.crc32((ctypes.c_char * host.nbytes()).from_address(host.data_ptr())) if host.nbytes() else 0


def is_followed(value: Any) -> bool:
    ordinary = isinstance(value, Tensor) and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__
    return ordinary and is_plain(value) and not (value.is_meta or value._is_zerotensor())


Hearer = Callable[[str, dict[str, Any], Any], None]  # an op's name, its arguments, and what it returned


class Tape(Watcher):
    """Holds no tensor of the test's. Steps that no live storage or noted comparison rests on are freed."""

    running: "Tape | None" = None

    def __init__(self, hearer: Hearer) -> None:
        super().__init__()
        self.steps = self.held_bytes = 0
        self.numbers: set[float] = set()  # that Python has read out of tensors which no kernel had a part in
        self.first_read: int | None = None  # the step at which it first read any floats so
        self.busy = False  # the ops that run now are not the test's
        self._hearer, self._values = hearer, ByStorage()
        self._launched: list[Step] = []  # inside the op that is running
        self._exposed = ByStorage()  # by their address or as arrays, each with the means
        self._native: list[
            tuple[str, ByStorage | None]
        ] = []  # the calls under way, with the values that each could see
        self._idle = Counter[str]()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Compiled code must stay compiled, or a test of it could no longer fail."""
        return True

    def __enter__(self) -> Self:
        TorchDispatchMode.__enter__(self)
        return self

    def __exit__(self, *raised: Any) -> None:
        TorchDispatchMode.__exit__(self, *raised)

    @contextmanager
    def recording(self) -> Iterator[None]:
        before, Tape.running = Tape.running, self
        try:
            with self, launches.heard_by(self), places.followed():
                yield
        finally:
            Tape.running = before

    @contextmanager
    def aside(self) -> Iterator[None]:
        before, self.busy = self.busy, True
        try:
            with launches.profiled(None):
                yield
        finally:
            self.busy = before

    def clear(self) -> None:
        self._values.clear()

    # What a storage holds now.

    def value(self, tensor: Tensor) -> Value:
        storage = tensor.untyped_storage()
        if self._exposed and storage in self._exposed:
            self._settle(storage)
        value: Value | None = self._values.get(storage)
        if value is None or value.nbytes != storage.nbytes():
            origin = Origin.GIVEN if value is None else Origin.BLANK if value.origin is Origin.BLANK else Origin.LOST
            value = self._values[storage] = Value(origin, storage.nbytes(), tensor.dtype)
        return value

    def view(self, tensor: Tensor) -> View:
        """Of a tensor that is read."""
        value = self.value(tensor)
        if value.data is None and value.origin not in (Origin.OP, Origin.BLANK) and self.has_room(value.nbytes):
            value.data = self.held(tensor.untyped_storage().clone(), value.nbytes)
        return View(value, Layout.of(tensor))

    def has_room(self, nbytes: int) -> bool:
        return self.held_bytes + nbytes <= MOST_BYTES

    def held(self, copy: Any, nbytes: int) -> Any:
        self.held_bytes += nbytes
        weakref.finalize(copy, Tape._release, weakref.ref(self), nbytes)
        return copy

    @staticmethod
    def _release(tape: "weakref.ref[Tape]", nbytes: int) -> None:
        if alive := tape():
            alive.held_bytes -= nbytes

    def _step(self, name: str, reads: list[Value], *, is_kernel: bool = False) -> Step:
        self.steps += 1
        after_kernel = is_kernel or any(value.after_kernel for value in reads)
        return Step(self.steps, name, reads if self.steps <= MOST_STEPS else [], after_kernel, is_kernel=is_kernel)

    # Ops.

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if self.busy:
            return func(*args, **(kwargs or {}))
        profiler = sys.getprofile()  # first of all, since it is told of every call
        if hears := callable(profiler):
            sys.setprofile(None)
        try:
            known, kwargs = signature(func), kwargs or {}
            if not known.is_aten and (kernel := custom_kernel(func, args, kwargs, launches.TORCHS)):
                with self, launches.profiled(profiler):
                    return kernel()
            if is_composite(func):  # in inference mode, nothing has taken it apart
                with self:
                    return func._op_dk(COMPOSITE, *args, **kwargs)
            self.busy = True
            return func(*args, **kwargs) if known.is_view else self._op(func, known, args, kwargs)
        finally:
            self.busy = False
            if hears:
                sys.setprofile(profiler)

    def _op(self, func: Any, known: Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        named = bind(func, args, kwargs)
        tensors = list(tensors_in(named))
        followed = list(filter(is_followed, tensors))
        written = [t for name in known.writes(named) for t in tensors_in(named[name]) if is_followed(t)]
        unread = named["self"] if followed and _is_unread(known.name, named) else None
        views = {id(t): self._blank(t) if t is unread else self.view(t) for t in followed}
        self._launched = []
        returned = func(*args, **kwargs)
        results = results_of(func, named, returned)
        kept = [(slot, result) for slot, result in enumerate(results) if is_followed(result)]
        step = self._step(known.name, [view.value for view in views.values()], is_kernel=bool(self._launched))
        if self._launched:
            step.tf32, step.random = any(s.tf32 for s in self._launched), any(s.random for s in self._launched)
        origin = self._origin(known, named, len(followed) == len(tensors) and len(kept) == len(results))
        step.results = [Layout.of(result) for _, result in kept]
        if origin is Origin.OP:
            step.func, step.backward = func, in_backward()
            step.args = {n: views.get(id(a)) or map_tensors(lambda t: views[id(t)], a) for n, a in named.items()}
            step.overwrites = [views[id(t)].value for t in written]
            elements = sum(map(Tensor.numel, results))
            step.work = max(elements, sum(map(Tensor.numel, tensors))) + products(func, named, elements)
        storages = set(map(Tensor.untyped_storage, followed))
        only_read = storages.difference(map(Tensor.untyped_storage, written))
        for slot, result in kept:
            if known.is_empty:
                _mark(result)
            if (storage := result.untyped_storage()) not in only_read:
                made = None if origin is Origin.BLANK else step
                self._wrote(storage, Value(origin, storage.nbytes(), result.dtype, made, slot))
            if storage not in storages:
                places.made(storage, storages)
        if isinstance(returned, float) and not step.after_kernel:
            self._read_by_python(returned)
        self._hearer(known.name, named, returned)
        return returned

    def _origin(self, known: Signature, named: dict[str, Any], followed: bool) -> Origin:
        if self._launched:  # a library has put a kernel in the op's place
            return Origin.KERNEL
        if not (known.is_aten and followed) or self.steps > MOST_STEPS:
            return Origin.LOST
        if known.family is Family.BLANK:
            return Origin.BLANK
        return Origin.DRAWN if known.is_random and named.get("dropout_p", 0 if "query" in named else 1) else Origin.OP

    def _blank(self, tensor: Tensor) -> View:
        return View(Value(Origin.BLANK, tensor.untyped_storage().nbytes(), tensor.dtype), Layout.of(tensor))

    def _wrote(self, storage: UntypedStorage, value: Value) -> None:
        self._values[storage] = value
        seen = self._native[-1][1] if self._native else None
        if seen is not None or (self._exposed and storage in self._exposed):
            value.checksum = checksum(storage)
        if seen is not None:
            seen[storage] = value

    def _read_by_python(self, number: float | None = None) -> None:
        self.first_read = self.steps if self.first_read is None else self.first_read
        if number is not None and not number.is_integer() and len(self.numbers) < MOST_STEPS:
            self.numbers.add(number)

    # Kernels, as `launches` hears of them. What one has written shows in the checksums.

    @contextmanager
    def triton(self, launch: Launch) -> Iterator[None]:
        inside, tensors, seen = self.busy, list(filter(is_followed, launch.tensors)), meter.current()
        with self.aside(), _disable_current_modes():
            lent = {} if inside else self._lend((t.untyped_storage(), self.value(t)) for t in tensors)
            step = self._step(launch.name, list(lent.values()), is_kernel=True)
            step.results = [Layout.of(tensor) for tensor in tensors]
            seen.tf32 = seen.random = seen.halved = False
            yield
            step.tf32, step.random = seen.tf32, seen.random
            step.halved = seen.halved if all(tensor.is_cpu for tensor in tensors) else None
            self._launched = [*self._launched, step] if inside else []
            self._take_back(lent.items(), step, surely=True)

    def _lend(self, values: Iterable[tuple[UntypedStorage, Value]]) -> dict[UntypedStorage, Value]:
        lent = dict(values)
        for storage, value in lent.items():
            if value.checksum is None:
                value.checksum = checksum(storage)
        return lent

    def _take_back(self, lent: Iterable[tuple[UntypedStorage, Value]], step: Step, *, surely: bool) -> bool:
        """Whether it changed any. `surely` says that they were its arguments, and not merely in its reach."""
        for storage, before in list(lent):
            if self._values.get(storage) is not before:  # a launch inside it did
                continue
            if (now := checksum(storage)) != before.checksum or (surely and before.origin is Origin.BLANK):
                self._values[storage] = Value(Origin.KERNEL, storage.nbytes(), before.dtype, step, checksum=now)
                step.overwrites.append(before)
                places.used_by_a_kernel(storage)
            elif surely and before.origin is Origin.OP and all(v.origin is Origin.BLANK for v in before.reads):
                before.lent = step
        return bool(step.overwrites)

    def enter(self, function: str) -> None:
        """A native function's arguments cannot be seen, so it may read and write any storage."""
        seen = None
        if not self.busy and self._idle[function] < IDLE_CALLS:
            with self.aside(), _disable_current_modes():
                seen = ByStorage(self._lend(self._values.items()))
        self._native.append((function, seen))

    def leave(self) -> None:
        function, seen = self._native.pop() if self._native else ("", None)
        if seen is None:
            return
        with self.aside(), _disable_current_modes():
            # Another kernel's result is likelier to be what this one is compared with than what it reads.
            step = self._step(function, [value for value in seen.values() if not value.after_kernel], is_kernel=True)
            changed = self._take_back(seen.items(), step, surely=False)
        self._idle[function] += -MOST_STEPS if changed else 1

    def pointer(self, tensor: Any, by: str) -> None:
        if self.busy or not is_followed(tensor):
            return
        with self.aside(), _disable_current_modes():
            storage, value = tensor.untyped_storage(), self.value(tensor)
            if by in TO_PYTHON and tensor.is_floating_point() and not value.after_kernel:
                self._read_by_python()
            if by != "tolist":
                self._lend([(storage, value)])
                self._exposed[storage] = by

    def _settle(self, storage: UntypedStorage) -> None:
        """A write through an address is a kernel's, and one through an array is NumPy's."""
        before = self._values[storage]
        if (now := checksum(storage)) == before.checksum:
            return
        after = Value(Origin.GIVEN, storage.nbytes(), before.dtype, checksum=now)
        if self._exposed[storage] not in TO_PYTHON:
            after.origin = Origin.KERNEL
            reach = (self._values[other] for other in self._exposed)
            after.step = self._step(RAW_POINTER, [value for value in reach if not value.after_kernel], is_kernel=True)
            after.step.overwrites = [before]
        self._values[storage] = after


def _mark(blank: Tensor) -> None:
    """Memory that was used before may hold the very bytes that a kernel is about to write, which would hide the kernel.

    One element becomes the least subnormal. The others stay, so that a test which reads them fares as it would have.
    """
    if blank.is_cpu and blank.is_floating_point() and blank.itemsize > 1 and blank.numel():
        ctypes.memmove(blank.data_ptr(), (1).to_bytes(blank.itemsize, sys.byteorder), blank.itemsize)


def _is_unread(name: str, named: dict[str, Any]) -> bool:
    """Whether the first argument gives the op only a shape, or a place that it fills."""
    shapes = name.endswith("_like") or name.startswith("new_")
    if not (shapes or name in FILLS) or not is_followed(first := named.get("self")) or not isinstance(first, Tensor):
        return False
    return shapes or (named.get("src") is not first and first.nbytes == first.untyped_storage().nbytes())


@contextmanager
def paused() -> Iterator[None]:
    """For a call of kernvet's own inside a test."""
    if Tape.running is None:
        yield
        return
    with Tape.running.aside():
        yield
