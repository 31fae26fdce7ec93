"""Triton kernels on the CPU, computed as an NVIDIA GPU would compute them.

The process must have had TRITON_INTERPRET=1 when it imported triton.
"""

from kernvet.backends.triton.errors import KernelCompileError, Race
from kernvet.backends.triton.hooks import install
from kernvet.backends.triton.meter import Meter, metered

__all__ = ["KernelCompileError", "Meter", "Race", "install", "metered"]
