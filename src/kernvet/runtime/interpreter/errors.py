"""What a launch raises when the fault is the kernel's."""

from kernvet.runtime.stops import Stop


class KernelCompileError(Exception):
    """Triton's real compiler rejects the kernel, or the kernel needs more than its target has."""

    def __init__(self, message: str, *, passed_over: bool = False) -> None:
        super().__init__(message)
        self.passed_over = passed_over  # whether an autotuner would try another configuration instead


class Race(Stop):
    """What a launch leaves in memory depends on the timing of its programs."""
