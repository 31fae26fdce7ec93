"""Asks Triton's real compiler whether a kernel is valid. That needs no GPU.

It is asked in a forked child, where every interpreted function can be turned into a compiled one for good.
"""

import gc
import inspect
import json
import os
import re
import signal
import warnings
from dataclasses import asdict, dataclass
from typing import Any, NoReturn

import torch
import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.compiler import ASTSource
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, create_function_from_signature

from kernvet.runtime.interpreter import samples, target
from kernvet.runtime.interpreter.rewriter import def_line

PATIENCE_SECONDS = 60  # the front end takes well under a second, unless it unrolls a vast static loop
MAX_REASON = 300  # characters: some of the compiler's messages list every overload
_VERIFIER_FAILED = "error encountered during parsing"


@dataclass(frozen=True)
class Opinion:
    """Without a `rejection`, the compiler accepts the kernel or could not be asked."""

    rejection: str | None = None
    static_assert: bool = False


def opinion(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Opinion:
    try:
        reading, writing = os.pipe()
        with open(reading, "rb") as answer:
            with open(writing, "wb"), warnings.catch_warnings():
                warnings.simplefilter("ignore", DeprecationWarning)  # forking with threads: the child needs none
                if (child := os.fork()) == 0:
                    _answer(writing, kernel, args, kwargs)
            text = answer.read()
        os.waitpid(child, 0)
        return Opinion(**json.loads(text))
    except (OSError, ValueError):
        return Opinion()


def _answer(pipe: int, kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE_SECONDS)
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        warnings.simplefilter("ignore")
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            os.write(pipe, json.dumps(asdict(_judge(kernel, args, kwargs))).encode())
    finally:
        os._exit(0)


def _judge(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Opinion:
    functions = _leave_the_interpreter()
    try:
        _compile(kernel, args, kwargs)
    except (CompilationError, RuntimeError) as error:
        if not isinstance(error, CompilationError) and _VERIFIER_FAILED not in str(error):
            raise
        # A rejection counts only if the compiler, set up this way, accepts a kernel that is known to be valid.
        _compile(samples.control, (torch.empty(1),), {})
        return _rejection(error, kernel, functions)
    return Opinion()


def _leave_the_interpreter() -> list[JITFunction]:
    gc.disable()
    gc.unfreeze()
    triton.knobs.runtime.interpret = False
    functions: list[Any] = [x for x in gc.get_referrers(InterpretedFunction) if type(x) is InterpretedFunction]
    # Python lets an object change only to a class of the same layout: one that also derives from its own.
    members = {name: inspect.getattr_static(JITFunction, name, None) for name in vars(InterpretedFunction)}
    overrides = {name: member for name, member in members.items() if name not in ("__name__", "__orig_bases__")}
    compiled_class = type("JITFunction", (InterpretedFunction, JITFunction), overrides)
    converted = [function for function in functions if _convert(function, compiled_class)]
    for function in converted:
        if function.__module__.startswith("triton.language") and function.__name__ in vars(tl.tensor):
            setattr(tl.tensor, function.__name__, function)
    return converted


def _convert(function: Any, compiled_class: type) -> bool:
    try:
        compiled = JITFunction(function.fn, **function.kwargs)
    except (ValueError, OSError, AttributeError, SyntaxError):  # some other module's, whose source has gone
        return False
    function.__class__, function.__dict__ = compiled_class, vars(compiled)
    return True


def _compile(kernel: JITFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    backend = target.backend()
    bound = create_function_from_signature(kernel.signature, kernel.params, backend)(*args, **kwargs)
    options, signature, constants, attributes = kernel._pack_args(backend, kwargs, *bound)
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    source = ASTSource(kernel, signature, constants, attributes)
    source.make_ir(
        target.TARGET, options, backend.get_codegen_implementation(options), backend.get_module_map(), context
    )


def _rejection(error: Exception, kernel: JITFunction, functions: list[JITFunction]) -> Opinion:
    """The innermost reason, at the innermost line that is the user's."""
    own = {f.src: f for f in [*functions, kernel] if f is kernel or not f.__module__.startswith("triton.")}
    place, reason, cause = _place(kernel, 1), "its operations do not verify", error
    while isinstance(cause, CompilationError):
        if cause.src in own:
            place = _place(own[cause.src], getattr(cause.node, "lineno", 1))
        error, reason = cause, cause.error_message or reason
        cause = cause.__cause__  # type: ignore[assignment]
    asserted = isinstance(error, CompileTimeAssertionFailure)
    if asserted:
        reason = f"static assertion failed: {error.error_message}".removesuffix(": ")  # type: ignore[attr-defined]
    reason = re.sub(r" at 0x[0-9a-f]+", "", " ".join(reason.split()))  # addresses differ from run to run
    return Opinion(f"{kernel.__name__} does not compile: {reason[:MAX_REASON]} ({place})", asserted)


def _place(function: JITFunction, line: int) -> str:
    return f"{function.fn.__code__.co_filename}:{def_line(function) + line - 1}"
