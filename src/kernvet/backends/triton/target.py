"""The GPU that we stand in for, as host code sees it through Triton: an H100, unless the meter names another."""

import functools
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend

from kernvet.backends import meter
from kernvet.core.aborts import NotEmulated
from kernvet.core.targets import TARGETS

DEFAULT = "sm_90"
PROPERTIES = {
    "max_num_regs": 65536,
    "multiprocessor_count": 132,
    "sm_clock_rate": 1980000,
    "mem_clock_rate": 2619000,
    "mem_bus_width": 5120,
}
NOMINAL_MILLISECONDS = 1.0  # what every benchmark reports: interpreted speed means nothing
# What a compiled kernel says that it uses. Host code divides by these to work out occupancy.
NOMINAL_REGISTERS, NOMINAL_SHARED_BYTES = 32, 1024


def _name() -> str:
    return meter.current().target or DEFAULT


def backend() -> Any:
    return _backend(_name())


@functools.cache
def _backend(name: str) -> Any:
    if name.startswith("sm_"):
        return make_backend(GPUTarget("cuda", int(name.removeprefix("sm_")), 32))
    return make_backend(GPUTarget("hip", name, 64 if name.startswith("gfx9") else 32))


def do_bench(
    fn: Callable[[], Any],
    warmup: int = 0,
    rep: int = 0,
    grad_to_none: Any = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    fn()
    if quantiles is not None:
        return [NOMINAL_MILLISECONDS] * len(quantiles) if len(quantiles) > 1 else NOMINAL_MILLISECONDS
    return [NOMINAL_MILLISECONDS] if return_mode == "all" else NOMINAL_MILLISECONDS


def do_bench_cudagraph(fn: Callable[[], Any], *args: Any, **kwargs: Any) -> float | list[float]:
    return do_bench(fn, 0, *args, **kwargs)


def vendor() -> str | None:
    """The other vendor's torch that the running file was written for, if any."""
    return next((name for name in ("torch_npu", "torch_mlu", "torch_gcu") if name in sys.modules), None)


def leave_to_vendor(what: str) -> None:
    """Other vendors' builds of Triton know more names, so in a file written for one an unknown name is no error."""
    if name := vendor():
        raise NotEmulated(f"{what} may belong to the Triton that goes with {name}")


class _Properties(dict[str, int]):
    def __missing__(self, name: str) -> int:
        leave_to_vendor(f"the device property {name}")
        raise KeyError(name)


class _Utilities:
    def get_device_properties(self, device: Any = None) -> dict[str, int]:
        return _Properties(PROPERTIES, max_shared_mem=TARGETS[_name()], warpSize=backend().target.warp_size)

    def __getattr__(self, name: str) -> Any:
        raise _missing("the driver", name)


class Driver:
    """Stands in for `triton.runtime.driver.active`."""

    utils = _Utilities()

    def get_current_target(self) -> GPUTarget:
        return backend().target

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: Any) -> None:
        pass

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_device_capability(self, device: Any = None) -> tuple[int, int]:
        arch = backend().target.arch  # AMD's gfx942 calls itself 9.4
        return divmod(arch, 10) if isinstance(arch, int) else (int(arch[3:-2]), int(arch[-2]))

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cpu")

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Callable[..., Any]:
        return do_bench

    def __getattr__(self, name: str) -> Any:
        raise _missing("the driver", name)


class Compiled:
    """Stands in for what a launch or a warm-up returns."""

    n_regs, n_spills = NOMINAL_REGISTERS, 0

    def __init__(self, kernel: Any, options: dict[str, Any]) -> None:
        self._kernel, self._options = kernel, options
        self.name = kernel.__name__
        warps, stages = options.get("num_warps", 4), options.get("num_stages", 3)
        self.metadata = SimpleNamespace(name=self.name, shared=NOMINAL_SHARED_BYTES, num_warps=warps, num_stages=stages)

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        def run(*args: Any, stream: Any = None) -> None:
            rest = {name: self._options[name] for name in self._kernel.arg_names[len(args) :] if name in self._options}
            self._kernel[grid](*args, **rest)

        return run

    def __getattr__(self, name: str) -> Any:
        raise _missing("a compiled kernel", name)


def _missing(owner: str, name: str) -> BaseException:
    # Python and its tools probe for private names, and expect the usual answer.
    return AttributeError(name) if name.startswith("_") else NotEmulated(f"`{name}` of {owner} needs a GPU")
