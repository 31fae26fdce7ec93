"""`torch.cuda` for a machine without a GPU."""

import contextlib
import functools
import types
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from kernvet.backends.standin import streams
from kernvet.backends.standin.autocast import Autocast
from kernvet.core.aborts import NotEmulated


class _Properties:
    """An A100's limits: later GPUs invite paths that need their hardware. Few SMs make persistent kernels loop."""

    name = "NVIDIA GPU emulated on the CPU"
    gcnArchName = ""
    major = 8
    minor = 0
    multi_processor_count = 8
    total_memory = 80 << 30
    L2_cache_size = 40 << 20
    warp_size = 32
    max_threads_per_block = 1024
    max_threads_per_multi_processor = 2048
    regs_per_multiprocessor = 65536
    shared_memory_per_block = 49152
    shared_memory_per_block_optin = 166912
    shared_memory_per_multiprocessor = 167936
    is_integrated = 0
    is_multi_gpu_board = 0
    pci_bus_id = pci_device_id = pci_domain_id = 0


_PROPERTIES = _Properties()
# Our classes, and torch's own. A name that only torch's has is our lack, and not the user's mistake.
STANDS_FOR = {
    _Properties: torch.cuda._CudaDeviceProperties,
    streams.Stream: torch.cuda.Stream,
    streams.Event: torch.cuda.Event,
}


def _returns(value: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _refuses(what: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotEmulated(f"{what} cannot run without a GPU")

    return refuse


def _refusing_class(name: str, what: str) -> type:
    """It can be subclassed, and named in an annotation or to `isinstance`. Only making one stops the call."""
    return type(name, (), {"__new__": _refuses(what)})


_nothing = _returns(None)


class _Scope(contextlib.ContextDecorator):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *error: object) -> None:
        pass


class _Autocast(Autocast):
    def __init__(self, enabled: bool = True, dtype: torch.dtype = torch.float16, cache_enabled: bool = True) -> None:
        super().__init__("cpu", dtype, enabled, cache_enabled)


class _GradScaler(torch.amp.GradScaler):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cpu", *args, **kwargs)


def _submodule(name: str, **answers: Any) -> types.ModuleType:
    """What it does not answer is torch's own."""
    module = types.ModuleType(f"torch.cuda.{name}")
    vars(module).update(answers, __getattr__=functools.partial(getattr, getattr(torch.cuda, name)))
    return module


amp = _submodule(
    "amp",
    autocast=_Autocast,
    custom_fwd=lambda fwd=None, **options: torch.amp.custom_fwd(fwd, device_type="cpu", **options),
    custom_bwd=lambda bwd: torch.amp.custom_bwd(bwd, device_type="cpu"),
    GradScaler=_GradScaler,
)
nvtx = _submodule(
    "nvtx", range=_Scope, **dict.fromkeys(["range_push", "range_pop", "range_start", "range_end", "mark"], _nothing)
)
jiterator = _submodule(
    "jiterator", _create_jit_fn=_refuses("the jiterator"), _create_multi_output_jit_fn=_refuses("the jiterator")
)

Event, Stream, synchronize = streams.Event, streams.Stream, streams.synchronize
stream = StreamContext = streams.StreamContext
current_stream = default_stream = _returns(streams.DEFAULT)
device = device_of = device_index = _Scope
is_available = is_initialized = is_bf16_supported = is_tf32_supported = _returns(True)
is_current_stream_capturing = streams.is_capturing
device_count = _returns(1)
current_device = current_device_index = _returns(0)
get_device_properties = _returns(_PROPERTIES)
get_device_name = _returns(_PROPERTIES.name)
get_device_capability = _returns((_PROPERTIES.major, _PROPERTIES.minor))
get_arch_list = _returns([f"sm_{_PROPERTIES.major}{_PROPERTIES.minor}"])
init = set_device = set_device_index = set_stream = set_sync_debug_mode = _sleep = _nothing

empty_cache = ipc_collect = set_per_process_memory_fraction = _nothing
reset_peak_memory_stats = reset_max_memory_allocated = reset_accumulated_memory_stats = _nothing
memory_allocated = max_memory_allocated = memory_reserved = max_memory_reserved = _returns(0)
memory_stats = _returns(defaultdict(int))
memory_summary = _returns("")
mem_get_info = _returns((_PROPERTIES.total_memory, _PROPERTIES.total_memory))

# Tensors "on the device" are drawn from the CPU's generator, so that is the one to seed.
default_generators = (torch.default_generator,)
initial_seed = torch.initial_seed
seed = seed_all = _nothing


def manual_seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))


def get_rng_state(device: Any = None) -> torch.Tensor:
    return torch.get_rng_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    torch.set_rng_state(new_state)


manual_seed_all = manual_seed
CUDAGraph = NPUGraph = MLUGraph = _refusing_class("CUDAGraph", "a CUDA graph")
graph = _refusing_class("graph", "a CUDA graph")
graph_pool_handle = make_graphed_callables = _refuses("a CUDA graph")
_compile_kernel = _refuses("a kernel compiled by NVRTC")
cudart = current_blas_handle = _refuses("a call into the CUDA runtime")
ExternalStream = _refusing_class("ExternalStream", "a stream of the CUDA runtime's")
_CudaDeviceProperties = _Properties


def __getattr__(name: str) -> Any:
    """The typed constructors are the CPU's, and the rest is torch's own: what needs a driver then stops the call."""
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(torch if name.endswith(("Tensor", "Storage")) and hasattr(torch, name) else torch.cuda, name)
