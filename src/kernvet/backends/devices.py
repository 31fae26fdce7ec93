"""The one seam between kernvet and hardware."""

import importlib
import importlib.util
import itertools
import math
import os
import platform
import statistics
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from kernvet.backends.overrides import junk_on, raised_on
from kernvet.core.result import BadInput
from kernvet.numerics.formats import ADA, AMPERE, BF16, BLACKWELL, CDNA3, HOPPER, TF32, VOLTA, Arithmetic, Units

# In auto_bench's order, each with the package that teaches torch about it. ROCm and DCU answer to "cuda".
ACCELERATORS = {"gcu": "torch_gcu", "cuda": None, "npu": "torch_npu", "mlu": "torch_mlu"}
USUAL_CACHE = 2**27  # bytes, where a device does not say
IDLE_SHARE = 1 / 128  # of its memory, that an allocator may keep: to free it and ask again takes milliseconds
CASE_BYTES = 2**32  # of a device, for the envelope of the largest problem that is judged as given, and a worker


class Device:
    """The CPU, and what other devices change of it."""

    tested = True  # whether kernvet's own tests have run on such a device
    has_float64 = True
    capacity = 1.0  # the share of a CPU's work for which a case has memory here
    glimpse_seconds = 5e-5  # more than it takes to start a clock, or to read two bytes of a tensor

    def __init__(self, name: str = "cpu") -> None:
        self.name, self.kind = name, name.partition(":")[0]

    @property
    def reference_device(self) -> str:
        """Where the oracle runs the reference."""
        return self.name if self.has_float64 else "cpu"

    def room(self) -> float:
        """The bytes that this process could have of the device's memory. The host's is budgeted by work."""
        return math.inf

    def release(self) -> None:
        """Let other processes have what the allocator keeps for later."""

    def junk(self) -> AbstractContextManager[None]:
        """In which new tensors on the device hold junk, so that no fault turns on the allocator."""
        return nullcontext()

    def label(self) -> str:
        return f"CPU ({platform.machine()})"

    def synchronize(self) -> None:
        """Wait for all of the device's work, which is also where its faults surface."""

    def has_failed(self) -> bool:
        """For good: after a fault, a process cannot use its device again."""
        try:
            self.synchronize()
        except RuntimeError:
            return True
        return False

    @contextmanager
    def spared(self) -> Iterator[None]:
        """For work on values of our own making, beside a worker: a bad index only raises, and memory is given back."""
        yield

    def random_state(self) -> torch.Tensor:
        """Of the default generators, the host's and the device's."""
        return torch.get_rng_state()

    def arithmetic(self) -> Arithmetic:
        """The cheaper arithmetic that torch itself is using here."""
        return Arithmetic()

    def seconds(self, call: Callable[[], object], *, cold: bool = False) -> float:
        """`cold` flushes the cache first."""
        if cold:
            self.flush()
        self.synchronize()
        start = perf_counter()
        call()
        self.synchronize()
        return perf_counter() - start

    @property
    def cache_bytes(self) -> int:
        """Of the last level."""
        sizes = [path.read_text().strip() for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")]
        return max((int(size[:-1]) << 10 for size in sizes if size.endswith("K")), default=USUAL_CACHE)

    @cached_property
    def _filler(self) -> torch.Tensor:
        return torch.zeros(2 * self.cache_bytes // 4, dtype=torch.int32, device=self.name)

    def flush(self) -> None:
        """Push everything else out of the cache. A fill would not do: large ones bypass it."""
        self._filler.add_(1)

    def peak_bytes(self, call: Callable[[], object]) -> int | None:
        """The most that torch's allocator holds during a call, beyond what it held before."""
        with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
            call()
        results: Any = profile.kineto_results
        events = sorted((e for e in results.events() if e.name() == "[memory]"), key=lambda event: event.start_ns())
        return int(max(itertools.accumulate((event.nbytes() for event in events), initial=0)))


class Accelerator(Device):
    """Any device whose torch module looks like `torch.cuda`. These often lack float64, so the envelope is the CPU's."""

    tested = False
    has_float64 = False
    glimpse_seconds = 5e-4

    def __init__(self, name: str, module: Any) -> None:
        super().__init__(name)
        self.module = module
        module.set_device(int(name.partition(":")[2] or 0))
        module.synchronize()  # a device that is full or taken says so now, and not inside a candidate's call

    def label(self) -> str:
        return str(self.module.get_device_name(self.module.current_device()))

    def synchronize(self) -> None:
        self.module.synchronize()

    @contextmanager
    def spared(self) -> Iterator[None]:
        try:
            with raised_on(self.kind) if self.has_float64 else nullcontext():
                yield
            self.synchronize()
        finally:
            self._give_back()

    def _give_back(self) -> None:
        with suppress(RuntimeError, AttributeError):  # it has failed, or keeps no such account
            if self.module.memory_reserved() - self.module.memory_allocated() > self._idle_bytes:
                self.release()

    @cached_property
    def _idle_bytes(self) -> float:
        return IDLE_SHARE * self.module.get_device_properties(self.module.current_device()).total_memory

    def release(self) -> None:
        getattr(self.module, "empty_cache", lambda: None)()

    def random_state(self) -> torch.Tensor:
        return torch.cat([torch.get_rng_state(), self.module.get_rng_state().cpu()])

    @property
    def cache_bytes(self) -> int:
        properties = getattr(self.module, "get_device_properties", lambda index: None)(self.module.current_device())
        return getattr(properties, "L2_cache_size", 0) or USUAL_CACHE

    def peak_bytes(self, call: Callable[[], object]) -> int | None:
        if not hasattr(self.module, "reset_peak_memory_stats"):
            return None
        self.module.reset_peak_memory_stats()
        before = self.module.memory_allocated()
        call()
        return int(self.module.max_memory_allocated() - before)


class Cuda(Accelerator):
    """CUDA and ROCm."""

    has_float64 = True
    SLACK_SAMPLES, FLUSHES_DIFFER = 15, 1.25

    def __init__(self, name: str, module: Any) -> None:
        super().__init__(name, module)
        properties = module.get_device_properties(module.current_device())
        self.capacity = min(1.0, 2.0 ** math.floor(math.log2(max(1, self.room()) / CASE_BYTES)))
        forbidden = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"  # to cuBLAS and cuDNN, whatever torch asks of them
        self.has_tf32 = properties.major >= 8 and torch.version.hip is None and not forbidden
        self.units = _units(properties)

    def arithmetic(self) -> Arithmetic:
        backends: Any = torch.backends
        formats = {"tf32": TF32, "bf16": BF16} if self.has_tf32 else {}
        matmul = formats.get(backends.cuda.matmul.fp32_precision)
        conv = formats.get(backends.cudnn.conv.fp32_precision) if backends.cudnn.enabled else matmul
        return Arithmetic(matmul, conv, units=self.units)

    def room(self) -> float:
        return float(self.module.mem_get_info()[0] + self.module.memory_reserved())

    def junk(self) -> AbstractContextManager[None]:
        return junk_on(self.kind)

    def seconds(self, call: Callable[[], object], *, cold: bool = False) -> float:
        """Events see one stream only. So the wall clock, which waits for the whole device, has the last word.

        The call is launched while the flush runs, as under `do_bench`. Work on another stream can then overlap the
        flush, and prolongs it: what it takes beyond a flush that had the device to itself is charged.
        """
        slack, alone = self._slack, self._clocks(lambda: None, cold=True)[0] if cold else 0.0
        flush, events, wall = self._clocks(call, cold)
        return max(events, wall - flush - slack) + max(0.0, flush - self.FLUSHES_DIFFER * alone) * cold

    def _clocks(self, call: Callable[[], object], cold: bool = False) -> tuple[float, float, float]:
        """The flush and the call by events, and both by the wall clock."""
        first, start, end = self._events
        self.synchronize()
        began = perf_counter()
        first.record()
        if cold:
            self.flush()
        start.record()
        call()
        end.record()
        self.synchronize()
        wall = perf_counter() - began
        return first.elapsed_time(start) / 1000, start.elapsed_time(end) / 1000, wall

    @cached_property
    def _events(self) -> list[Any]:
        events = [self.module.Event(enable_timing=True) for _ in range(3)]
        for event in events:
            event.record()  # which is when it is created
        return events

    @cached_property
    def _slack(self) -> float:
        """What recording and synchronising may add to the wall clock."""
        return 2 * statistics.median(self._clocks(lambda: None)[2] for _ in range(self.SLACK_SAMPLES))


def _units(properties: Any) -> Units:
    """Those of a device that no source describes are taken to lose as much as Ada's."""
    if torch.version.hip:
        return CDNA3 if properties.gcnArchName.startswith("gfx94") else ADA
    if (properties.major, properties.minor) == (8, 9):
        return ADA
    return {7: VOLTA, 8: AMPERE, 9: HOPPER, 10: BLACKWELL, 12: BLACKWELL}.get(properties.major, ADA)


def _count(kind: str) -> int:
    """A child asks. Where asking starts the driver, as under MIG or ROCm, no later fork of the asker can use it."""
    package = ACCELERATORS[kind]
    if package and importlib.util.find_spec(package):
        importlib.import_module(package)
    module = getattr(torch, kind, None)
    if module is None or (kind == "cuda" and not torch.backends.cuda.is_built()):
        return 0
    with warnings.catch_warnings(action="ignore"):  # of forking with threads, which the child does not need
        child = os.fork()
    if not child:
        count = 0
        try:
            count = module.device_count() if module.is_available() else 0
        finally:
            os._exit(count)
    return max(0, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def choose(asked: str) -> str:
    """The name of the device to use. Leaves the device untouched, so that a fork server can ask."""
    if asked == "auto":
        return next(filter(_count, ACCELERATORS), "cpu")
    kind, colon, index = asked.partition(":")
    if kind not in ("cpu", *ACCELERATORS) or (colon and not index.isdecimal()):
        raise BadInput(f"--device {asked} is not a device. Use auto, cpu, or one of {', '.join(ACCELERATORS)}[:N].")
    if kind == "cpu":
        return kind
    if int(index or 0) >= _count(kind):
        raise BadInput(f"--device {asked}: torch {torch.__version__} finds no such device here. Use --device cpu.")
    return asked


def open_device(name: str) -> Device:
    kind = name.partition(":")[0]
    if kind == "cpu":
        return Device()
    return (Cuda if kind == "cuda" else Accelerator)(name, getattr(torch, kind))
