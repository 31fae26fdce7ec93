"""`torch.cuda` for the simulated device."""

import contextlib
import ctypes
import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

H100_BYTES, CACHE_SHARE = 85_017_493_504, 1600  # its memory is so many times its last-level cache

_path = next(path for folder in sys.path if (path := Path(folder, "simulated_cuda_library.so")).exists())
library = ctypes.CDLL(str(_path))
library.open_context.restype, library.get_failure.restype = ctypes.POINTER(ctypes.c_int64), ctypes.c_char_p
for _name in ("allocated_bytes", "peak_bytes", "reserved_bytes", "free_bytes"):
    getattr(library, _name).restype = ctypes.c_int64
library.install()
context = SimpleNamespace(pid=None, ledger=None, generator=None, seed=0)


def fault(message: str) -> None:
    """As a kernel does that goes astray. The next op or synchronisation raises, and so does every later one."""
    library.set_failure(message.encode())


def count(entry: str) -> None:
    init()
    context.ledger[{"compilations": 5, "benchmarks": 6}[entry]] += 1


def init() -> None:
    if context.pid is None:
        path = os.fsencode(os.environ.get("CUDA_SIMULATED_LEDGER", ""))
        context.pid, context.ledger = os.getpid(), library.open_context(path, ctypes.c_int64(H100_BYTES))
        context.generator = torch.Generator("cuda")
        library.set_generator(ctypes.c_void_p(context.generator._cdata))
        manual_seed(context.seed)
    elif context.pid != os.getpid():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")


def synchronize(device: object = None) -> None:
    init()
    if failure := library.get_failure().decode():
        raise torch.AcceleratorError(f"CUDA error: {failure}")


def manual_seed(seed: int) -> None:
    """One seed gives other numbers here than on the host."""
    context.seed = int(seed)
    if context.generator is not None:
        context.generator.manual_seed((context.seed + 1) % 2**63)


def properties(device: object = None) -> SimpleNamespace:
    init()
    memory = context.ledger[0]
    limits = {"total_memory": memory, "L2_cache_size": memory // CACHE_SHARE, "multi_processor_count": 132}
    return SimpleNamespace(name="simulated H100", major=9, minor=0, warp_size=32, **limits)


def _started(function: Any) -> Any:
    return lambda *args, **kwargs: (init(), function(*args, **kwargs))[1]


def _once_started(function: Any) -> Any:
    return lambda device=None: function() if context.pid else 0


class Stream:
    """All work is done as it is launched."""

    cuda_stream = stream_id = 0

    def __init__(self, *args: object, **kwargs: object) -> None:
        init()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream)

    def __hash__(self) -> int:
        return 0

    def synchronize(self) -> None:
        synchronize()

    def wait_stream(self, other: object) -> None:
        pass

    wait_event = wait_stream


class Event:
    def __init__(self, *args: object, **kwargs: object) -> None:
        self.time = 0.0

    def record(self, stream: object = None) -> None:
        self.time = time.perf_counter()

    def synchronize(self) -> None:
        synchronize()

    def elapsed_time(self, end: "Event") -> float:
        return (end.time - self.time) * 1e3


class CUDAGraph:
    def __init__(self, *args: object, **kwargs: object) -> None:
        raise AssertionError("Torch not compiled with CUDA enabled")


vars(torch.cuda).update(
    _lazy_init=init,
    init=init,
    _is_in_bad_fork=lambda: context.pid not in (None, os.getpid()),
    _exchange_device=lambda index: 0,
    _maybe_exchange_device=lambda index: 0,
    _sleep=lambda cycles: time.sleep(cycles / 2e9),
    is_available=lambda: True,
    is_initialized=lambda: context.pid is not None,
    is_bf16_supported=lambda including_emulation=True: True,
    is_current_stream_capturing=lambda: False,
    device_count=lambda: 1,
    current_device=_started(lambda: 0),
    set_device=lambda device: init(),
    synchronize=synchronize,
    get_device_properties=properties,
    get_device_name=lambda device=None: properties().name,
    get_device_capability=_started(lambda device=None: (9, 0)),
    mem_get_info=_started(lambda device=None: (library.free_bytes(), context.ledger[0])),
    memory_allocated=_once_started(library.allocated_bytes),
    max_memory_allocated=_once_started(library.peak_bytes),
    memory_reserved=_once_started(library.reserved_bytes),
    reset_peak_memory_stats=_once_started(library.reset_peak),
    empty_cache=_once_started(library.empty_cache),
    manual_seed=manual_seed,
    manual_seed_all=manual_seed,
    get_rng_state=_started(lambda device=None: context.generator.get_state()),
    set_rng_state=_started(lambda state, device=None: context.generator.set_state(state)),
    Stream=Stream,
    Event=Event,
    CUDAGraph=CUDAGraph,
    current_stream=Stream,
    default_stream=Stream,
    stream=contextlib.nullcontext,
)
torch.backends.cuda.is_built = lambda: True


# Ops that only CUDA has


def lstm_cell(given: Tensor, hidden: Tensor, state: Tensor, *biases: Tensor | None) -> tuple[Tensor, ...]:
    gates = sum((bias for bias in biases if bias is not None), given + hidden)
    enter, forget, new, leave = gates.chunk(4, 1)
    state = forget.sigmoid() * state + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * state.tanh(), state, gates


def gru_cell(given: Tensor, hidden: Tensor, state: Tensor, *biases: Tensor | None) -> tuple[Tensor, ...]:
    if biases and biases[0] is not None:
        given, hidden = given + biases[0], hidden + biases[1]
    reset, keep, _ = (given + hidden).sigmoid().chunk(3, 1)
    new = (given.chunk(3, 1)[2] + reset * hidden.chunk(3, 1)[2]).tanh()
    return new + keep * (state - new), state.new_zeros(len(state), 5 * state.shape[1])


def wide_product(first: Tensor, second: Tensor, out_dtype: torch.dtype) -> Tensor:
    return first.to(out_dtype) @ second.to(out_dtype)


_operators = torch.library.Library("aten", "IMPL")
_operators.impl("_thnn_fused_lstm_cell", lstm_cell, "CUDA")
_operators.impl("_thnn_fused_gru_cell", gru_cell, "CUDA")
_operators.impl("mm.dtype", wide_product, "CUDA")
_operators.impl("record_stream", lambda tensor, stream: None, "CUDA")
