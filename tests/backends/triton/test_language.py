"""Python syntax means inside a kernel what it means to Triton's compiler."""

import collections

import pytest
import torch
import triton
import triton.language as tl
from triton.language import load, store

SCALE = tl.constexpr(3)
NOTHING = tl.constexpr(None)
Pair = collections.namedtuple("Pair", "source factor")


def results(kernel, count, *args, **kwargs):
    out = torch.zeros(count, dtype=torch.float64)
    kernel[(1,)](out, *args, **kwargs)
    return out.tolist()


def test_scalar_arguments_are_typed_tensors():
    @triton.jit
    def kernel(out, flag, real, precise: tl.float64, one, absent):
        tl.store(out, flag.to(tl.int32) + 1)
        tl.store(out + 1, real.to(tl.float64))
        tl.store(out + 2, precise)
        tl.store(out + 3, one.to(tl.int64) + (absent is None))

    assert results(kernel, 4, True, 0.1, 0.1, 1, None) == [2, torch.tensor(0.1).item(), 0.1, 2]


def test_loop_counters_divide_and_wrap_as_on_a_gpu():
    @triton.jit
    def kernel(out, wide):
        for i in range(-3, -2):
            tl.store(out, i // 2)
        for i in tl.static_range(-3, -2):
            tl.store(out + 1, i // 2)
        for i in tl.range(65536, 65537, num_stages=2):
            tl.store(out + 2, i * 65536 + 1)
        for i in range(wide, wide - 1, -1):
            tl.store(out + 3, (i * 2).to(tl.float64))

    assert results(kernel, 4, 2**40) == [-1, -2, 1, 2**41]


def test_assignment_makes_a_tensor_unless_annotated_constexpr():
    @triton.jit
    def kernel(out, BLOCK: tl.constexpr):
        HALF: tl.constexpr = BLOCK // 2
        half = tl.full((HALF,), 1, tl.float16)
        weak: tl.constexpr = 0.1
        strong, annotated = 0.1, 0.0
        annotated: tl.float32 = 0.1
        tl.store(out, tl.max(half * weak))
        tl.store(out + 1, tl.max(half * strong))
        tl.store(out + 2, tl.max(half * annotated))

    narrow, wide = torch.tensor(0.1).half().item(), torch.tensor(0.1).item()
    assert results(kernel, 3, 8) == [narrow, wide, wide]


def test_boolean_operators_work_lane_by_lane():
    @triton.jit
    def kernel(out):
        i = tl.arange(0, 4)
        tl.store(out + i, (i > 0 and i < 3) + 2 * (i == 0 or i == 1) + 4 * (not i < 3).to(tl.int32))

    assert results(kernel, 4) == [2, 3, 1, 4]


def test_constant_globals_and_python_builtins():
    @triton.jit
    def kernel(out, n, BLOCK: tl.constexpr = 4):
        i = tl.arange(0, min(BLOCK, 8))
        if NOTHING is None:
            tl.store(out + i, (SCALE * i).to(tl.float32) + max(n, 2) + float(SCALE) + BLOCK.value + len(i.shape))

    assert results(kernel, 4, 5) == [13, 16, 19, 22]


def test_a_kernel_needs_no_tl_and_leaves_its_module_alone():
    offset = tl.constexpr(2)

    @triton.jit
    def kernel(out):
        store(out, load(out) + offset)

    names = set(globals())
    assert results(kernel, 1) == [2]
    assert set(globals()) == names


def test_tuples_and_functions_as_arguments():
    @triton.jit
    def double(x):
        return x * 2

    @triton.jit
    def kernel(out, pair, sizes, function: tl.constexpr):
        tl.store(out, function(tl.load(pair.source) * pair.factor) + sizes[1])

    assert results(kernel, 1, Pair(torch.ones(1), 2.5), (3, 4), double) == [9]


def test_shapes():
    @triton.jit
    def kernel(out):
        cube = tl.arange(0, 16).reshape(2, 2, 4)
        left, right = tl.split(tl.permute(cube, 2, 0, 1))
        joined = tl.join(right, left) + tl.zeros_like(cube).reshape([cube.shape[2], 2, 2])
        tl.store(out + tl.arange(0, 16), tl.ravel(joined))

    assert results(kernel, 16) == torch.arange(16).view(2, 2, 4).permute(2, 0, 1).flip(2).flatten().tolist()


def test_a_jit_function_cannot_be_called_from_the_host():
    with pytest.raises(RuntimeError, match="outside of the scope of a kernel"):
        tl.cdiv(4, 2)
