"""Asks Triton's real compiler whether a kernel is valid, and whether it fits a target. That needs no GPU.

It is asked in a forked child, where it may crash, and where interpreted functions can be turned into compiled ones.
"""

import contextlib
import json
import os
import signal
import tempfile
import time
import warnings
from dataclasses import asdict
from typing import IO, Any, NoReturn

import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import create_function_from_signature

from kernvet.runtime.compiling import compilation
from kernvet.runtime.interpreter import stages, target
from kernvet.runtime.interpreter.errors import KernelCompileError
from kernvet.runtime.interpreter.meter import Meter, note
from kernvet.runtime.interpreter.opinions import Opinion, brief
from kernvet.runtime.interpreter.rewriter import definition

PATIENCE_SECONDS = 60  # for one variant: most take a second or two, unless a vast static loop is unrolled
METER_SECONDS = 180  # for all the variants of one call: well inside a worker's time for compiling, which ends in `hang`

_known: dict[tuple[Any, ...], Opinion] = {}
_binders: dict[tuple[InterpretedFunction, str | None], Any] = {}


def vet(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any], meter: Meter) -> None:
    """Raise if the compiler rejects this launch, and otherwise tell the meter what it said."""
    found = opinion(kernel, args, kwargs, meter)
    if found.rejection and (vendor := target.vendor()):
        found = Opinion(unchecked=f"it may be meant for the Triton that goes with {vendor}")
    if found.rejection:
        raise KernelCompileError(found.rejection, passed_over=found.passed_over)
    if found.unchecked:
        note(meter.unchecked, f"{kernel.__name__} was not compiled: {found.unchecked}")
    elif found.accepted and not any(found is counted for counted in meter.opinions):
        meter.opinions.append(found)
        meter.compiled.append(found.accepted)


def opinion(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any], meter: Meter) -> Opinion:
    """Each variant is asked about once in a process."""
    try:
        variant = kernel, meter.target, _variant(kernel, args, kwargs, meter.target)
    except Exception as error:  # if the arguments are at fault, the launch will say so
        return Opinion(unchecked=brief(repr(error)))
    if variant not in _known:
        if meter.compile_seconds >= METER_SECONDS:
            return Opinion(unchecked=f"this call has already spent {METER_SECONDS} s on compiling")
        started = time.monotonic()
        with compilation():
            _known[variant] = _ask(kernel, args, kwargs, meter.target)
        meter.compile_seconds += time.monotonic() - started
    return _known[variant]


def _variant(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None) -> str:
    """What compiling depends on: types, constants and options, and for a binary also what is divisible by 16."""
    if (kernel, name) not in _binders:
        function = definition(kernel)
        _binders[kernel, name] = create_function_from_signature(function.signature, function.params, target.backend())
    named = {key: _specialisable(value) for key, value in kwargs.items()}
    with torch._C.DisableTorchFunction():
        _, traits, options = _binders[kernel, name](*map(_specialisable, args), **named)
    if name is None:
        traits = [kind if isinstance(kind, str) and kind != "constexpr" else (kind, hint) for kind, hint in traits]
    return repr((traits, options))


def _specialisable(value: Any) -> Any:
    """Triton cannot describe an interpreted function as an argument, unless it is marked as a constant."""
    if type(value) is tuple:
        return tuple(map(_specialisable, value))
    return tl.constexpr(value) if isinstance(value, InterpretedFunction) else value


def _ask(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None) -> Opinion:
    try:
        with tempfile.TemporaryFile() as answer, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # forking with threads: the child needs none
            if (child := os.fork()) == 0:
                _answer(answer, kernel, args, kwargs, name)
            status = _wait(child)
            answer.seek(0)
            if text := answer.read():
                return Opinion(**json.loads(text))
    except (OSError, ValueError) as error:
        return Opinion(unchecked=f"the compiler could not be started ({error})")
    if status == -signal.SIGALRM:
        return Opinion(unchecked=f"the compiler took more than {PATIENCE_SECONDS} s")
    return Opinion(unchecked=f"the compiler ended without an answer (status {status})")


def _wait(child: int) -> int:
    """The child leads a group of its own, so that an assembler does not outlive it."""
    status = None
    try:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status
    finally:
        if status != 0:
            with contextlib.suppress(OSError):
                os.killpg(child, signal.SIGKILL)


def _answer(file: IO[bytes], kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None) -> NoReturn:
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(PATIENCE_SECONDS)
        warnings.simplefilter("ignore")
        with tempfile.TemporaryFile() as log, torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            for stream in (1, 2):
                os.dup2(log.fileno(), stream)
            try:
                found = stages.judge(kernel, args, kwargs, name, lambda: _contents(log))
            except Exception as error:
                found = Opinion(unchecked=f"the compiler failed: {brief(f'{type(error).__name__}: {error}')}")
        os.write(file.fileno(), json.dumps(asdict(found)).encode())
    finally:
        os._exit(0)


def _contents(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read().decode(errors="replace")
