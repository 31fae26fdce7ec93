"""Small kernels whose answers are known, for checking the interpreter itself."""

import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def control(x: tl.tensor) -> None:
    """Valid for the real compiler, and uses each way of calling that the interpreter changes."""
    lanes = tl.load(x + tl.arange(0, 2))
    tl.store(x, libdevice.tanh(lanes.sum()) + tl.max(lanes))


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
def tuned_launches(x: tl.tensor, step: tl.tensor, lanes: tl.constexpr) -> None:
    tl.store(x, tl.load(x) + step + 0 * tl.sum(tl.arange(0, lanes)))


@triton.jit
def bounds_checks(x: tl.tensor) -> None:
    tl.load(x + 1)
