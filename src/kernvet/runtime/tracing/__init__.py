"""Who does a call's work, torch or kernels of the caller's own, and which of it reaches the outputs."""

from kernvet.runtime.tracing.tracer import Tracer

__all__ = ["Tracer"]
