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

from kernvet.backends.compilers import compilation
from kernvet.backends.triton import launch, samples
from kernvet.backends.triton.execution import execute
from kernvet.backends.triton.meter import Meter, metered
from kernvet.backends.triton.rewriter import definition
from kernvet.core.aborts import Abort, OutOfBounds
from kernvet.core.caches import cache_folder

START = 3.0  # what each sample finds in its one-element tensor
# The sample, its number of programs, and what it must leave there or raise.
CHECKS: list[tuple[Any, int, object]] = [
    (samples.bfloat16_arithmetic, 1, 264.0),
    (samples.float8_casts, 1, 452.0),
    (samples.tf32_dot, 1, 48.0),
    (samples.reductions, 1, 21.0),
    (samples.loop_counters, 1, -1.0),
    (samples.math_functions, 1, 10.0),
    (samples.waiting_programs, 2, 7.0),
    (samples.bounds_checks, 1, OutOfBounds),
    (samples.tuned_launches, 2, 7.0),
]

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
            (_launch if sample is samples.tuned_launches else _execute)(sample, torch.from_numpy(cell), programs)
    except (Exception, Abort) as error:
        return error
    return cell.item()


def _execute(sample: Any, x: torch.Tensor, programs: int) -> None:
    execute(sample, launch.on_device(definition(sample), {"x": x}), (programs,), Meter())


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
