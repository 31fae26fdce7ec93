"""Triton for the simulated device: what would be compiled runs on Triton's own interpreter, in the device's memory."""

import ctypes
import time
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any

import simulated_cuda
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.errors import OutOfResources
from triton.runtime.interpreter import InterpretedFunction

MOST_WARPS = 32
_variants: set[str] = set()
_interpreted = cache(InterpretedFunction)


def _on_the_host(value: Any) -> Any:
    """The same memory, so that an access out of bounds lands beside the tensor."""
    if not isinstance(value, torch.Tensor):
        return value
    if not value.is_cuda:
        raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
    storage = value.untyped_storage()
    memory = (ctypes.c_char * max(storage.nbytes(), 1)).from_address(storage.data_ptr() or ctypes.addressof(_NOTHING))
    whole = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=value.dtype, device="cpu").set_(
        whole, value.storage_offset(), value.shape, value.stride()
    )


_NOTHING = ctypes.c_char()


def _compile(kernel: Any, kwargs: dict[str, Any]) -> SimpleNamespace:
    variant = repr([(name, value) for name, value in kwargs.items() if not isinstance(value, torch.Tensor)])
    if (variant := kernel.cache_key + variant) not in _variants:
        _variants.add(variant)
        simulated_cuda.count("compilations")
    if (warps := kwargs.get("num_warps", 4)) > MOST_WARPS:
        raise OutOfResources(32 * warps, 32 * MOST_WARPS, "threads")
    return SimpleNamespace(hash=variant)


def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> SimpleNamespace:
    simulated_cuda.synchronize()
    compiled = _compile(kernel, kwargs)
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        given, named = map(_on_the_host, args), {name: _on_the_host(value) for name, value in kwargs.items()}
        _launch(_interpreted(kernel.fn), *given, grid=grid, warmup=warmup, **named)
    return compiled


def do_bench(call: Callable[[], object], quantiles: Any = None, **options: Any) -> Any:
    simulated_cuda.count("benchmarks")
    began = time.perf_counter()
    call()
    taken = 1e3 * (time.perf_counter() - began)
    return [taken] * len(quantiles) if quantiles else taken


if not triton.knobs.runtime.interpret:
    _launch = InterpretedFunction.run
    triton.JITFunction.run = run
    triton.JITFunction.__call__ = lambda kernel, *args, **kwargs: _interpreted(kernel.fn)(*args, **kwargs)
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_benchmarker=lambda: do_bench,
            get_current_device=torch.cuda.current_device,
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
            get_active_torch_device=lambda: torch.device("cuda", 0),
            get_device_interface=lambda: torch.cuda,
            get_empty_cache_for_benchmark=lambda: torch.empty(2**20, device="cuda"),
            clear_cache=torch.Tensor.zero_,
        )
    )
