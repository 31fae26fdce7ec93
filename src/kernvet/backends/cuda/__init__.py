"""CUDA C++ as a Backend, for the CPU. `cpp.py` hands it the extensions that are written for a GPU.

`rewriter` turns a source into C++, and `extensions` builds that against `include/`, with a check before each access.
`runtime/` runs its threads, `launch` tells the meter of each launch, and `blame` says whose fault a failed build is.
`suspicions` says when nvcc must be asked of one that did not fail, and `hosts` which tensors would not be on the GPU.
"""

from kernvet.backends.compilers import Phase
from kernvet.backends.cuda.blame import BuildError
from kernvet.backends.cuda.extensions import is_emulated, observe
from kernvet.backends.cuda.launch import LaunchError

__all__ = ["classify", "install", "is_emulated", "observe"]


def install(target: str, waiting: Phase) -> None:
    """Nothing is set up until an extension needs it."""


def classify(error: BaseException) -> bool | None:
    if isinstance(error, BuildError):
        return error.is_refusal
    return False if isinstance(error, LaunchError) else None
