"""The one seam between kernvet and hardware."""

import importlib
import importlib.util
import itertools
import os
import platform
import statistics
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any

import torch

from kernvet.numerics.formats import BF16, TF32, Arithmetic
from kernvet.results import BadInput
from kernvet.runtime import asserts

# In auto_bench's order, each with the package that teaches torch about it. ROCm and DCU answer to "cuda".
ACCELERATORS = {"gcu": "torch_gcu", "cuda": None, "npu": "torch_npu", "mlu": "torch_mlu"}
USUAL_CACHE = 2**27  # bytes, where a device does not say
IDLE_BYTES = 2**30  # that an allocator may keep for later: to free them and ask again takes milliseconds


class Device:
    """The CPU, and what other devices change of it."""

    tested = True  # whether kernvet's own tests have run on such a device
    has_float64 = True
    capacity = 1.0  # how much work the envelope can afford here, beside a CPU
    glimpse_seconds = 5e-5  # more than it takes to start a clock, or to read two bytes of a tensor

    def __init__(self, name: str = "cpu") -> None:
        self.name, self.kind = name, name.partition(":")[0]

    @property
    def reference_device(self) -> str:
        """Where the oracle runs the reference."""
        return self.name if self.has_float64 else "cpu"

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

    def seconds(self, call: Callable[[], object]) -> float:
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
            with asserts.raised_on(self.kind) if self.has_float64 else nullcontext():
                yield
            self.synchronize()
        finally:
            self._give_back()

    def _give_back(self) -> None:
        with suppress(RuntimeError, AttributeError):  # it has failed, or keeps no such account
            if self.module.memory_reserved() - self.module.memory_allocated() > IDLE_BYTES:
                self.module.empty_cache()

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
    SLACK_SAMPLES = 15
    BYTES_FOR_CAPACITY = 2**31  # of device memory: the envelope holds some tens of float64 copies of a tensor

    def __init__(self, name: str, module: Any) -> None:
        super().__init__(name, module)
        properties = module.get_device_properties(module.current_device())
        self.capacity = max(1.0, properties.total_memory / self.BYTES_FOR_CAPACITY)
        forbidden = os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"  # to cuBLAS and cuDNN, whatever torch asks of them
        self.has_tf32 = properties.major >= 8 and torch.version.hip is None and not forbidden

    def arithmetic(self) -> Arithmetic:
        backends: Any = torch.backends
        formats = {"tf32": TF32, "bf16": BF16} if self.has_tf32 else {}
        matmul = formats.get(backends.cuda.matmul.fp32_precision)
        return Arithmetic(matmul, formats.get(backends.cudnn.conv.fp32_precision) if backends.cudnn.enabled else matmul)

    def seconds(self, call: Callable[[], object]) -> float:
        """Events see one stream only. So the wall clock, which waits for the whole device, has the last word."""
        events, wall = self._events_and_wall(call)
        return max(events, wall - self._slack)

    def _events_and_wall(self, call: Callable[[], object]) -> tuple[float, float]:
        start, end = (self.module.Event(enable_timing=True) for _ in range(2))
        start.record()
        end.record()  # an event is created when it is first recorded
        self.synchronize()
        began = perf_counter()
        start.record()
        call()
        end.record()
        self.synchronize()
        wall = perf_counter() - began
        return start.elapsed_time(end) / 1000, wall

    @cached_property
    def _slack(self) -> float:
        """What recording and synchronising may add to the wall clock."""
        return 2 * statistics.median(self._events_and_wall(lambda: None)[1] for _ in range(self.SLACK_SAMPLES))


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
