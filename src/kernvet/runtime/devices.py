"""The one seam between kernvet and hardware."""

import importlib
import importlib.util
import os
import platform
import time
from collections.abc import Callable
from typing import Any

import torch

from kernvet.numerics.formats import BF16, TF32, Arithmetic
from kernvet.results import BadInput

# In auto_bench's order, each with the package that teaches torch about it. ROCm and DCU answer to "cuda".
ACCELERATORS = {"gcu": "torch_gcu", "cuda": None, "npu": "torch_npu", "mlu": "torch_mlu"}


class Device:
    """The CPU, and what other devices change of it."""

    tested = True  # whether kernvet's own tests have run on such a device
    has_float64 = True
    capacity = 1.0  # how much work the envelope can afford here, beside a CPU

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

    def arithmetic(self) -> Arithmetic:
        """The cheaper arithmetic that torch itself is using here."""
        return Arithmetic()

    def seconds(self, call: Callable[[], object]) -> float:
        self.synchronize()
        start = time.perf_counter()
        call()
        self.synchronize()
        return time.perf_counter() - start


class Accelerator(Device):
    """Any device whose torch module looks like `torch.cuda`. These often lack float64, so the envelope is the CPU's."""

    tested = False
    has_float64 = False

    def __init__(self, name: str, module: Any) -> None:
        super().__init__(name)
        self.module = module
        module.set_device(int(name.partition(":")[2] or 0))

    def label(self) -> str:
        return str(self.module.get_device_name(self.module.current_device()))

    def synchronize(self) -> None:
        self.module.synchronize()


class Cuda(Accelerator):
    """CUDA and ROCm."""

    has_float64 = True
    BYTES_FOR_CAPACITY = 2**31  # of device memory: the envelope holds some tens of float64 copies of a tensor

    def __init__(self, name: str, module: Any) -> None:
        super().__init__(name, module)
        properties = module.get_device_properties(module.current_device())
        self.capacity = max(1.0, properties.total_memory / self.BYTES_FOR_CAPACITY)
        self.has_tf32 = properties.major >= 8 and torch.version.hip is None

    def arithmetic(self) -> Arithmetic:
        backends: Any = torch.backends
        formats = {"tf32": TF32, "bf16": BF16} if self.has_tf32 else {}
        return Arithmetic(
            formats.get(backends.cuda.matmul.fp32_precision), formats.get(backends.cudnn.conv.fp32_precision)
        )


def _module(kind: str) -> Any:
    """The torch module of an accelerator that is present, or None."""
    package = ACCELERATORS[kind]
    if package and importlib.util.find_spec(package):
        importlib.import_module(package)
    module = getattr(torch, kind, None)
    return module if module is not None and module.is_available() else None


def choose(asked: str) -> str:
    """The name of the device to use. Leaves the device untouched, so that a fork server can ask."""
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # else asking breaks CUDA in forked children
    if asked == "auto":
        return next((kind for kind in ACCELERATORS if _module(kind)), "cpu")
    kind, colon, index = asked.partition(":")
    if kind not in ("cpu", *ACCELERATORS) or (colon and not index.isdecimal()):
        raise BadInput(f"--device {asked} is not a device. Use auto, cpu, or one of {', '.join(ACCELERATORS)}[:N].")
    if kind == "cpu":
        return kind
    module = _module(kind)
    if module is None or int(index or 0) >= module.device_count():
        raise BadInput(f"--device {asked}: torch {torch.__version__} finds no such device here. Use --device cpu.")
    return asked


def open_device(name: str) -> Device:
    kind = name.partition(":")[0]
    if kind == "cpu":
        return Device()
    return (Cuda if kind == "cuda" else Accelerator)(name, getattr(torch, kind))
