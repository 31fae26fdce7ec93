"""Pointers, atomics, and the bounds of what they may touch."""

import math

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from kernvet.core.aborts import OutOfBounds

HAS_BLOCK_POINTERS = hasattr(triton.runtime.interpreter, "BlockPointerHandle")


@triton.jit
def touch(x, start, KIND: tl.constexpr):
    pointers = (x + start + tl.program_id(0) * 4 + tl.arange(0, 4))[:, None]
    if KIND == "load":
        tl.store(x, tl.sum(tl.load(pointers)), tl.program_id(0) > 1)
    elif KIND == "store":
        tl.store(pointers, 1)
    else:
        tl.atomic_max(pointers, 1)


@pytest.mark.parametrize("kind", ["load", "store", "atomic"])
def test_an_overrun_is_stopped_before_it_touches_memory(kind):
    x = torch.zeros(7)
    message = rf"{kind} out of bounds: element 7 of x, which has elements 0 to 6, in program \(1, 0, 0\) at .*y.py:\d+"
    with pytest.raises(OutOfBounds, match=message):
        touch[(2,)](x, 0, kind)
    assert not x[4:].any()


@triton.jit
def shifted(x, y, zero, n, USE: tl.constexpr):
    at = tl.arange(0, 4)
    inside = n > 0
    shift = tl.load(zero + at, tl.broadcast_to(inside, [4]))
    values = tl.load(x + at)
    if USE == "added":
        values += shift
    elif USE == "selected":
        values += tl.where(inside, shift, 1.0)
    tl.store(y + at, values)


def test_a_load_that_the_compiler_drops_is_no_fault():
    x, y = torch.arange(4.0), torch.zeros(4)
    shifted[(1,)](x, y, torch.empty(0), 4, "never")
    assert torch.equal(y, x)


@pytest.mark.parametrize("use", ["added", "selected"])
def test_a_load_that_the_compiler_keeps_or_moves_is_one(use):
    with pytest.raises(OutOfBounds, match="of zero, which has no elements"):
        shifted[(1,)](torch.ones(4), torch.zeros(4), torch.empty(0), 4, use)


@triton.jit
def row(x):
    return tl.load(x + tl.arange(0, 4))


@triton.jit
def biased(x, y, bias, USE: tl.constexpr):
    shift = row(
        bias,
    )
    values = row(
        x,
    )
    if USE:
        values += shift
    tl.store(y + tl.arange(0, 4), values)


def test_a_helpers_load_is_dropped_for_one_call_alone():
    x, y = torch.arange(4.0), torch.zeros(4)
    biased[(1,)](x, y, torch.empty(0), False)
    assert torch.equal(y, x)
    for arguments in [(x, y, torch.empty(0), True), (x[:2].clone(), y, x, False)]:
        with pytest.raises(OutOfBounds):
            biased[(1,)](*arguments)


@triton.jit
def padded(x, y, spare, rows):
    at = tl.program_id(0) * 4 + tl.arange(0, 4)
    if tl.program_id(0) < rows:
        tl.store(y + at, tl.load(x + at) * 2)
        return
    tl.store(spare + at, tl.load(x + at) * 2)


def test_a_load_that_the_compiler_merges_with_another_is_not_dropped():
    with pytest.raises(OutOfBounds):
        padded[(3,)](torch.ones(8), torch.zeros(8), torch.zeros(12), 2)


def test_a_view_may_reach_its_whole_storage_and_no_further():
    x = torch.zeros(8, dtype=torch.bool)
    touch[(2,)](x[4:6], -4, "store")
    assert x.all()
    with pytest.raises(OutOfBounds, match="element -5 of x, which has elements -4 to 3"):
        touch[(1,)](x[4:6], -5, "store")


def test_straying_into_another_argument_is_out_of_bounds():
    @triton.jit
    def kernel(x, y, distance):
        tl.store(x + distance, tl.load(y))

    x, y = torch.zeros(4), torch.zeros(4)
    with pytest.raises(OutOfBounds, match=" of x"):
        kernel[(1,)](x, y, (y.data_ptr() - x.data_ptr()) // 4)


def test_masked_lanes_and_chosen_pointers_raise_no_alarm():
    @triton.jit
    def kernel(x, y, empty, out, n):
        i = tl.arange(0, 8)
        nothing = tl.load(empty + i, mask=i < 0)
        tl.store(out + i, tl.load(tl.where(i < 2, x + i, y + i - 2), mask=i < n, other=-1) + nothing)

    arguments = torch.tensor([1.0, 2]), torch.tensor([3.0, 4, 5]), torch.empty(0), torch.empty(8)
    kernel[(1,)](*arguments, 5)
    assert arguments[-1].tolist() == [1, 2, 3, 4, 5, -1, -1, -1]
    with pytest.raises(OutOfBounds, match="element 3 of y"):
        kernel[(1,)](*arguments, 6)


def test_pointer_tables_reach_tensors_that_are_not_arguments():
    @triton.jit
    def kernel(table, out):
        i = tl.arange(0, 2)
        tl.store(out + i, tl.load(tl.load(table + i).to(tl.pointer_type(tl.float32)) + 1))

    small, large, out = torch.tensor([1.0, 2]), torch.full((1 << 20,), 7.0), torch.empty(2)
    kernel[(1,)](torch.tensor([small.data_ptr(), large.data_ptr()]), out)
    assert out.tolist() == [2, 7]
    with pytest.raises(OutOfBounds, match="leads to no tensor"):
        kernel[(1,)](torch.tensor([small.data_ptr(), 0]), out)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.int64])
def test_atomics_apply_lane_after_lane(dtype):
    @triton.jit
    def kernel(x, found):
        i = tl.arange(0, 8)
        tl.store(found + i, tl.atomic_add(x + i % 3, i + 1, mask=i < 7))

    x, found = torch.zeros(3, dtype=dtype), torch.empty(8)
    kernel[(1,)](x, found)
    assert x.tolist() == [12, 7, 9]
    assert found[:7].tolist() == [0, 0, 0, 1, 2, 3, 5]


def test_float_atomics():
    @triton.jit
    def kernel(x, found):
        tl.store(found, tl.atomic_max(x, -2.0))
        tl.store(found + 1, tl.atomic_min(x + 1, -4.0))
        tl.atomic_xchg(x + 2, 1.5)
        tl.atomic_cas(x + 3, -3.0, 2.5)
        tl.atomic_cas(x + 3, -3.0, 9.0)

    x, found = torch.full((4,), -3.0), torch.empty(2)
    kernel[(1,)](x, found)
    assert found.tolist() == [-3, -3]
    assert x.tolist() == [-2, -4, 1.5, 2.5]


@pytest.mark.skipif(not HAS_BLOCK_POINTERS, reason="this Triton has no block pointers")
@pytest.mark.filterwarnings("ignore:tl.make_block_ptr is deprecated")
def test_block_pointers():
    @triton.jit
    def kernel(x, out, CHECKED: tl.constexpr):
        source = tl.advance(tl.make_block_ptr(x, (6,), (1,), (0,), (4,), (0,)), (4,))
        block = tl.load(source, boundary_check=CHECKED, padding_option="nan")
        tl.store(tl.make_block_ptr(out, (3,), (1,), (0,), (4,), (0,)), block, boundary_check=(0,))

    x, out = torch.arange(6).bfloat16(), torch.zeros(3).bfloat16()
    kernel[(1,)](x, out, (0,))
    assert out.tolist() == pytest.approx([4, 5, math.nan], nan_ok=True)
    with pytest.raises(OutOfBounds, match="element 6 of x"):
        kernel[(1,)](x, out, ())


def test_tensor_descriptors():
    @triton.jit
    def kernel(source, out, row_stride, column_stride):
        target = tl.make_tensor_descriptor(out, [3, 8], [row_stride, column_stride], [4, 8])
        target.store([0, 0], source.load([1, 0]))
        target.atomic_add([0, 0], source.load([0, 0]))

    x, out = torch.arange(24).view(3, 8).bfloat16(), torch.empty(3, 8).bfloat16()
    kernel[(1,)](TensorDescriptor.from_tensor(x, [4, 8]), out, *out.stride())
    assert torch.equal(out, x + torch.cat([x[1:], torch.zeros(1, 8).bfloat16()]))
