"""What an exception means: a refusal, something that this machine lacks, or neither.

Its type and its origin decide. Where they cannot, the words of torch or of a tool do, and never the user's.
"""

import errno
import functools
import importlib.util
import os
import re
from pathlib import Path

import torch

from kernvet.backends import origins
from kernvet.backends.origins import Owner
from kernvet.backends.standin.cuda import STANDS_FOR
from kernvet.backends.standin.devices import setting
from kernvet.core.aborts import NotEmulated
from kernvet.core.stop import Cause
from kernvet.process import blame

# Whoever raises these, they do not say "I do not handle this".
BLUNDERS = (NameError, AttributeError, ImportError, SyntaxError, ZeroDivisionError, RecursionError)
NEVER_REFUSALS = (*BLUNDERS, MemoryError, torch.OutOfMemoryError, torch.AcceleratorError)
# How torch declines a size or a layout. It has no type for that.
MISFIT = re.compile(
    r"is invalid for input of size|view size is not compatible|[Cc]annot (reshape|view) (a )?tensor"
    r"|must match the (size of tensor|existing size)|doesn't match the broadcast shape|[Ss]hape mismatch"
    r"|Attempting to broadcast a dimension|cannot be (multiplied|broadcast)|must have same reduction dim"
    r"|[Ss]izes? (of tensors must match|mismatch)|inconsistent tensor size|does not broadcast with"
    r"|Expected size for first two dimensions|expects each tensor to be equal size|does not match the shape of"
    r"|(is )?out of (bounds|range) for (dimension|tensor|storage|size)|^index out of range in self"
    r"|selected index k out of range|exceeds dimension size|split_with_sizes expects|don't multiply up to"
    r"|maximum size for tensor at dimension|Kernel size can't be greater|Output size is too small|negative dimension"
    r"|Given (groups=|normalized_shape=)|should contain \d+ elements not|[Pp]adding size should be less"
    r"|more than one element of the written-to tensor refers to a single memory location"
    r"|(must|to|should) be (divisible by|a multiple of|contiguous)|must have (a last dimension (with|of)|stride)"
    r"|\.stride\(-1\) must be 1|non-zero size|for input\.numel\(\) == 0|needs to be (greater than|a multiple of)"
    r"|Expected (weight|bias) to be (of same shape|a vector of size)|Expected more than 1 value per channel"
    r"|Expected size \d+ but got|Size does not match at dimension|Expected index \[.*\] to be|input\.size\(-1\) must"
)
# torch raises a plain RuntimeError for these too.
CAUSES = {
    Cause.MEMORY: re.compile("out of memory|allocate memory|not enough memory|bad_alloc"),
    Cause.NO_BACKWARD: re.compile("no autograd formula was registered"),
    # A guarded storage cannot grow, and ops such as flex_attention and cond do not run under a dispatch mode.
    Cause.WATCHING: re.compile("resiz|HigherOrderOperator"),
}
# What an extension passes on from the torch that it calls. All else that it says is its author's.
THROUGH_EXTENSIONS = re.compile(r"\[enforce fail at alloc_cpu\.cpp|Trying to resize storage that is not resizable")
QUOTED = re.compile(
    r"^ *\d* \| .*|(?<=#error).*|(?<=static assertion failed).*"  # by a C++ compiler: the user's lines and messages
    r"|from user code:[\s\S]*"  # by dynamo
    r"|(?<=[Dd]evice string:).*",  # by torch.device
    re.MULTILINE,
)
# Python's complaints under these types quote names and values.
QUOTING = (NameError, AttributeError, KeyError, TypeError, SyntaxError)
QUOTING_MODULES = ("triton.compiler.", "kernvet.backends.triton.")  # their exceptions quote the kernel

# Libraries that a kernel may fairly expect beside its accelerator.
ACCELERATOR_LIBRARIES = frozenset(
    {"triton", "tilelang", "helion", "cupy", "cupyx", "cuda", "pycuda", "cutlass", "cudnn", "nvidia", "numba", "tvm"}
    | {"flash_attn", "flash_attn_interface", "flashinfer", "xformers", "apex", "transformer_engine", "deep_gemm"}
    | {"liger_kernel", "fla", "mamba_ssm", "causal_conv1d", "bitsandbytes", "vllm", "sgl_kernel", "aiter", "pynvml"}
    | {"thunderkittens", "torch_npu", "torch_mlu", "torch_gcu", "torch_musa", "triton_gcu"}
)
# These compile for a GPU or talk to its driver, so without one their errors cannot be told from the kernel's.
GPU_LANGUAGES = (
    *("cuda", "cupy", "cupyx", "pycuda", "numba.cuda", "cutlass", "tilelang", "tvm", "tvm_ffi", "helion"),
    *("cudnn", "pynvml", "flashinfer", "deep_gemm"),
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


def is_refusal(error: BaseException) -> bool:
    """For an exception that passes on no other, and that no backend knows."""
    if not isinstance(error, Exception) or isinstance(error, NEVER_REFUSALS):
        return False
    place = origins.origin(error)
    if place.owner is Owner.EXTENSION:  # a TypeError is the binding's, about the call's arguments
        return isinstance(error, RuntimeError | ValueError | IndexError) and not words(error)
    if place.stated and place.owner is not Owner.FRAMEWORK:
        return True
    checked = isinstance(error, RuntimeError | ValueError | IndexError | AssertionError)
    return checked and MISFIT.search(words(error)) is not None


def causes(error: BaseException) -> set[Cause]:
    """Of one exception, a refusal aside."""
    found = {cause for cause, pattern in CAUSES.items() if pattern.search(words(error))}
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        found.add(Cause.MEMORY)
    if isinstance(error, NotImplementedError):
        found.add(Cause.NO_BACKWARD)
    return found


def words(error: BaseException) -> str:
    """The message, as far as the user did not write it."""
    if any(map(_is_in_users_words, origins.chain(error))):  # a wrapper repeats what it wraps
        return ""
    place = origins.origin(error)
    text = blame.message(error)
    if place.owner is Owner.EXTENSION and not isinstance(error, torch.OutOfMemoryError):
        return text if THROUGH_EXTENSIONS.match(text) else ""
    return QUOTED.sub("", text)


def _is_in_users_words(error: BaseException) -> bool:
    place = origins.origin(error)
    if type(error).__module__.startswith(QUOTING_MODULES):
        return True
    if place.stated:
        return place.owner is Owner.USER
    return isinstance(error, QUOTING) or _is_about_a_file(error, place) or type(error) is ValueError


def _is_about_a_file(error: BaseException, place: origins.Origin) -> bool:
    """One that the user named to `open`. A tool that could not be started is reported by `subprocess`."""
    return isinstance(error, OSError) and error.filename is not None and place.owner is Owner.USER


# What this machine, or our stand-in for another, lacks.


def lacks(error: BaseException) -> str | None:
    """Why the error says nothing about the code that raised it, or None if it does."""
    return next(filter(None, map(_reason, origins.chain(error))), None)


def _reason(error: BaseException) -> str | None:
    if isinstance(error, NotEmulated):
        return str(error)
    if reason := _missing_library(error) or _broken_library(error) or _missing_name(error):
        return reason
    patterns, message = ANYWHERE | (ON_THE_CPU if setting.target in (None, "cpu") else {}), words(error)
    matches = ((re.search(pattern, message), reason) for pattern, reason in patterns.items())
    return next((found.expand(reason) for found, reason in matches if found), None) or _stranded_language(error)


def _missing_library(error: BaseException) -> str | None:
    """A missing submodule of a library that is here was made up."""
    package = blame.package(error.name) if isinstance(error, ModuleNotFoundError) else ""
    if package in ACCELERATOR_LIBRARIES and importlib.util.find_spec(package) is None:
        return f"{package} is not installed"
    return None


def _library_frames(error: BaseException) -> list[tuple[str, str]]:
    """The module and function of each frame of an installed library that is further in than all the user's."""
    found: list[tuple[str, str]] = []
    for frame in origins.frames(error):
        owner = origins.owner(frame)
        if owner is Owner.USER and os.path.exists(frame.f_code.co_filename):  # TVM makes up frames for its C++
            found.clear()
        elif owner is Owner.LIBRARY:
            found.append((str(frame.f_globals.get("__name__")), frame.f_code.co_name))
    return found


def _broken_library(error: BaseException) -> str | None:
    importing = (blame.package(module) for module, function in _library_frames(error) if function == "<module>")
    package = next((package for package in importing if package in ACCELERATOR_LIBRARIES), None)
    return package and f"{package} is installed, but cannot be imported here: {blame.summary(error)}"


def _stranded_language(error: BaseException) -> str | None:
    modules = [f"{module}." for module, _ in _library_frames(error)]
    language = next((name for module in modules for name in GPU_LANGUAGES if module.startswith(f"{name}.")), None)
    if language is None or has_gpu():
        return None
    return f"{language} is made for a GPU, and without one it raised {blame.summary(error)}"


def has_gpu() -> bool:
    return setting.target == "cuda" if setting.target else torch.cuda.is_available()


def _missing_name(error: BaseException) -> str | None:
    """One that torch has on a GPU, and that its build for the CPU or our stand-in has not."""
    if isinstance(error, AttributeError):
        holder, name = error.obj, error.name
    elif isinstance(error, ImportError) and error.name == "torch._C" and (quoted := re.search(r"'(\w+)'", str(error))):
        holder, name = torch._C, quoted[1]
    else:
        return None
    if holder is torch._C and not torch.backends.cuda.is_built() and name in _declared(""):
        return f"this build of torch has no torch._C.{name}"
    for kind, real in STANDS_FOR.items():
        if issubclass(type(holder), kind) and any(name in {*vars(c), *_declared(c.__name__)} for c in real.__mro__):
            return f"the CPU's stand-in for {real.__name__} has no {name}"
    return None


@functools.cache
def _declared(class_name: str) -> frozenset[str]:
    """The names that torch's type stubs give one of its native classes, or the module: the same in every build."""
    stub = Path(torch.__file__).with_name("_C") / "__init__.pyi"
    text = stub.read_text() if stub.exists() else ""
    if not class_name:
        return frozenset(re.findall(r"^(?:def|class) (\w+)", text, re.MULTILINE))
    body = re.search(rf"^class {class_name}\b.*\n((?: .*\n|\n)*)", text, re.MULTILINE)
    return frozenset(re.findall(r"^    (?:def )?(\w+)[:(]", body[1] if body else "", re.MULTILINE))
