"""The repairs lean on Triton's private names, so each version must show that they hold before it judges anything."""

import contextlib
import functools
import hashlib
import threading
from pathlib import Path
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from kernvet.backends.compilers import compilation
from kernvet.backends.meter import metered
from kernvet.backends.triton import launch
from kernvet.backends.triton.rewriter import definition
from kernvet.backends.triton.scheduler import execute
from kernvet.core.aborts import Abort, OutOfBounds
from kernvet.core.caches import cache_folder

START = 3.0  # what each sample finds in its one-element tensor
_thread = threading.local()


def broken_repair() -> str | None:
    """The first repair that does not hold here. The check's own launches are told of none."""
    if getattr(_thread, "checking", False):
        return None
    _thread.checking = True
    try:
        return _first_broken()
    finally:
        _thread.checking = False


@functools.cache
def _first_broken() -> str | None:
    """Success is remembered on disk."""
    marker = cache_folder("interpreter") / _fingerprint()
    if marker.exists():
        return None
    for sample, programs, expected in CHECKS:
        with compilation():  # its time is not the call's
            outcome = _outcome(sample, programs)
        if outcome != expected and type(outcome) is not expected:
            return f"{sample.__name__.replace('_', ' ')} (expected {expected!r}, got {outcome!r})"
    with contextlib.suppress(OSError):
        marker.touch()
    return None


def _outcome(sample: Any, programs: int) -> object:
    cell = np.array([START], np.float32)
    try:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            (_launch if sample is tuned_launches else _execute)(sample, torch.from_numpy(cell), programs)
    except (Exception, Abort) as error:
        return error
    return cell.item()


def _execute(sample: Any, x: torch.Tensor, programs: int) -> None:
    with metered(None) as own:
        execute(sample, launch.on_device(definition(sample), {"x": x}), (programs,), own)


def _launch(sample: Any, x: torch.Tensor, programs: int) -> None:
    """All the way, as a user would: through the autotuner, a trial launch and the binding of arguments."""
    configs = [triton.Config({"lanes": lanes}) for lanes in (2, 4)]
    with metered(None, config=0):
        triton.autotune(configs, key=["step"], restore_value=["x"])(sample)[lambda meta: (programs,)](x, step=2.0)


def _fingerprint() -> str:
    digest = hashlib.sha256(f"{triton.__version__} {triton.__file__} {np.__version__}".encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


# The samples: small kernels whose answers are known.


@triton.jit
def bfloat16_arithmetic(x: tl.tensor) -> None:
    three = tl.load(x).to(tl.bfloat16)
    tl.store(x, three * 1.5 + (three + 256.0))


@triton.jit
def float8_casts(x: tl.tensor) -> None:
    three = tl.load(x)
    tl.store(x, (three * 1000).to(tl.float8e4nv).to(tl.float32) + (three * 1.5).to(tl.float8e5).to(tl.float32))


@triton.jit
def tf32_dot(x: tl.tensor) -> None:
    ones = tl.full((16, 16), 1, tl.float32)
    tl.store(x, tl.max(tl.dot(ones * (tl.load(x) + 0.0015), ones)))


@triton.jit
def reductions(x: tl.tensor) -> None:
    lanes = (tl.arange(0, 4) + tl.load(x)).to(tl.bfloat16)
    tl.store(x, tl.sum(lanes) + tl.argmax(tl.cumprod(lanes), 0))


@triton.jit
def loop_counters(x: tl.tensor) -> None:
    for i in range(-3, -2):
        tl.store(x, tl.cast(i // 2, tl.float32))


@triton.jit
def math_functions(x: tl.tensor) -> None:
    three = tl.load(x)
    tl.store(x, libdevice.pow(three, 2.0) + tl.maximum(tl.sqrt(-three), 1.0))


@triton.jit
def waiting_programs(x: tl.tensor) -> None:
    tl.atomic_add(x, 1.0)
    tries = 0
    while (tl.load(x) < 5.0) & (tries < 8):
        tries += 1
    tl.atomic_add(x, tl.cast(tries < 8, tl.float32))


@triton.jit
def programs_in_step(x: tl.tensor) -> None:
    """The second turn of the loop repeats what the type checker said in the first."""
    lanes = (tl.arange(0, 4)[:, None] + tl.program_id(0)).to(tl.float16)
    for _ in range(2):
        lanes = tl.where(lanes > 1, lanes * 2, -lanes)
    if tl.program_id(0) > 0:
        tl.atomic_add(x, tl.sum(lanes).to(tl.float32))


@triton.jit
def inline_assembly(x: tl.tensor) -> None:
    tl.store(x, tl.inline_asm_elementwise("ex2.approx.f32 $0, $1;", "=f,f", [tl.load(x)], tl.float32, True, 1))


@triton.jit
def tuned_launches(x: tl.tensor, step: tl.tensor, lanes: tl.constexpr) -> None:
    tl.store(x, tl.load(x) + step + 0 * tl.sum(tl.arange(0, lanes)))


@triton.jit
def bounds_checks(x: tl.tensor) -> None:
    tl.load(x + 1)


# The sample, its number of programs, and what it must leave there or raise.
CHECKS: list[tuple[Any, int, object]] = [
    (bfloat16_arithmetic, 1, 264.0),
    (float8_casts, 1, 452.0),
    (tf32_dot, 1, 48.0),
    (reductions, 1, 21.0),
    (loop_counters, 1, -1.0),
    (math_functions, 1, 10.0),
    (waiting_programs, 2, 7.0),
    (programs_in_step, 3, 96.0),
    (inline_assembly, 1, 8.0),
    (bounds_checks, 1, OutOfBounds),
    (tuned_launches, 2, 7.0),
]
