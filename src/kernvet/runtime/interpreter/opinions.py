"""What the real compiler thinks of a kernel, and how its errors are put into words."""

import re
from dataclasses import dataclass
from typing import Any

from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.jit import JITFunction

from kernvet.runtime.interpreter.rewriter import def_line

MAX_REASON = 300  # characters: some of the compiler's messages list every overload


@dataclass(frozen=True)
class Opinion:
    """At most one of the three texts is set."""

    accepted: str | None = None  # how far the kernel was compiled, or what it uses
    rejection: str | None = None
    unchecked: str | None = None  # why the compiler gave no answer
    passed_over: bool = False  # whether an autotuner would meet the rejection by trying another configuration


def rejection(error: Exception, kernel: JITFunction, functions: list[JITFunction], said: str, target: str) -> Opinion:
    """The innermost reason, at the innermost line that is the user's. `said` is the reason if the error has none."""
    own = {f.src: f for f in [*functions, kernel] if f is kernel or not f.__module__.startswith("triton.")}
    where, reason = place(kernel), said
    cause: Any = error
    while isinstance(cause, CompilationError):
        if cause.src in own:
            where = place(own[cause.src], getattr(cause.node, "lineno", 1))
        error, reason, cause = cause, cause.error_message or reason, cause.__cause__
    asserted = isinstance(error, CompileTimeAssertionFailure)
    if asserted:
        reason = f"static assertion failed: {getattr(error, 'error_message', '')}".removesuffix(": ")
    fails = f"does not compile for {target}" if target else "does not compile"
    return Opinion(rejection=f"{kernel.__name__} {fails}: {brief(reason)} ({where})", passed_over=asserted)


def brief(reason: str) -> str:
    return re.sub(r" at 0x[0-9a-f]+", "", " ".join(reason.split()))[:MAX_REASON]  # addresses differ from run to run


def place(function: JITFunction, line: int = 1) -> str:
    return f"{function.fn.__code__.co_filename}:{def_line(function) + line - 1}"
