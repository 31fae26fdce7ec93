"""What a launch raises when the fault is the kernel's."""


class KernelCompileError(Exception):
    """Triton's real compiler rejects the kernel."""
