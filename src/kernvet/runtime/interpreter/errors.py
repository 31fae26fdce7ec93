"""What a launch raises when the fault is the kernel's."""

from kernvet.runtime.stops import Stop


class KernelCompileError(Exception):
    """Triton's real compiler rejects the kernel, or the kernel needs more than its target has."""


class Race(Stop):
    """What a launch leaves in memory depends on the timing of its programs."""
