"""Tells an exception that only says what this machine lacks from one that is the code's own fault."""

import importlib.util
import re
from collections.abc import Iterator

from kernvet.backends.standin.devices import setting
from kernvet.core.aborts import NotEmulated

# Libraries that a kernel may fairly expect beside its accelerator.
ACCELERATOR_LIBRARIES = frozenset(
    {"triton", "tilelang", "helion", "cupy", "cupyx", "cuda", "pycuda", "cutlass", "cudnn", "nvidia", "numba", "tvm"}
    | {"flash_attn", "flash_attn_interface", "flashinfer", "xformers", "apex", "transformer_engine", "deep_gemm"}
    | {"liger_kernel", "fla", "mamba_ssm", "causal_conv1d", "bitsandbytes", "vllm", "sgl_kernel", "aiter", "pynvml"}
    | {"thunderkittens", "torch_npu", "torch_mlu", "torch_gcu", "torch_musa", "triton_gcu"}
)
NO_GPU = "the code needs a GPU, and this machine has none"
# Patterns of messages, each with the reason that it stands for.
ANYWHERE = {
    r"Torch not compiled with \w+ enabled|not linked with support for \w+ devices|without ATen_cuda library": NO_GPU,
    r"Found no NVIDIA driver|No (CUDA|HIP) GPUs are available|0 active drivers|no CUDA-capable device": NO_GPU,
    r"driver (on your system is too old|version is insufficient)": "this machine's GPU driver is missing or too old",
    r"\b(lib(cuda|cudart|nvrtc|cublas|cudnn|amdhip64)\.so)[.\d]*:? cannot": r"\1 is not installed",
    r"CUDA_HOME environment variable is not set|nvcc: (command )?not found|nvcc: No such file"
    r"|No such file or directory: '[^']*nvcc'": "nvcc is not installed",
    r"No working C\+\+ compiler|Failed to find C compiler|[cg]\+\+: (command )?not found"
    r"|'which', '[^']*\+\+'|No such file or directory: '[^']*\+\+'": "no C++ compiler is installed",
    r"(?s)graph.break.*kernvet/backends/standin/": "torch.compile cannot trace the CPU's stand-in for the accelerator",
    r"(CUDA|HIP|NPU|MLU)( error:)? out of memory|\[(CUDA|HIP)\]: out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC": (
        "the device ran out of memory, which the reference and the candidate share"
    ),
    r"Ninja is required": "ninja is not installed",
    r"fatal error: Python\.h: No such file": "Python's C headers are not installed",
}
# On a real accelerator, the same words mean that the code left a tensor on the CPU.
ON_THE_CPU = {
    r"Could not run '([\w:.]+)' with arguments from the '\w*(CPU|CUDA)' backend": r"\1 has no kernel for the CPU",
    r"\"([^\"]+)\" not implemented for '(Half|BFloat16|ComplexHalf|Float[48]\w+)'": r"the CPU has no \1 for \2",
    r"\"([^\"]+)\" not implemented for '(UInt(16|32|64))'": r"the CPU has no \1 for \2",
    r"(MKL|pocketfft) FFT doesn't support tensors? of type: Half|Unsupported dtype Half": "the CPU has no FFT for Half",
    r"not compiled with (cuDNN|MIOpen) support|ATen not compiled with (cuDNN|MIOpen)": NO_GPU,
    r"No (viable backend for scaled_dot_product_attention|available kernel)": "the CPU lacks that attention backend",
    r"mixed dtype \(CPU\)": "the CPU's normalisation kernels do not take this mix of dtypes",
}


def lacks(error: BaseException) -> str | None:
    """Why the error says nothing about the code that raised it, or None if it does."""
    return next(filter(None, map(_reason, _chain(error))), None)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or getattr(error, "inner_exception", None)  # torch.compile wraps without chaining


def _reason(error: BaseException) -> str | None:
    if isinstance(error, NotEmulated):
        return str(error)
    if isinstance(error, ModuleNotFoundError):
        return _missing_library((error.name or "").partition(".")[0])
    patterns = ANYWHERE | (ON_THE_CPU if setting.target in (None, "cpu") else {})
    message = str(error)
    matches = ((re.search(pattern, message), reason) for pattern, reason in patterns.items())
    return next((found.expand(reason) for found, reason in matches if found), None)


def _missing_library(package: str) -> str | None:
    """A missing submodule of a library that is here was made up."""
    if package in ACCELERATOR_LIBRARIES and importlib.util.find_spec(package) is None:
        return f"{package} is not installed"
    return None
