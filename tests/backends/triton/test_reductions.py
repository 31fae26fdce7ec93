"""Reductions, scans and the library built on them, against torch."""

import pytest
import torch
import triton
import triton.language as tl


@triton.jit
def larger(a, b):
    if a > b:
        return a
    return b


@triton.jit
def recur(a1, b1, a2, b2):
    return a1 * a2, b1 * a2 + b2


@triton.jit
def halve_if_positive(x):
    return x / 2 if x > 0 else x


@triton.jit
def rows_kernel(x, out, OP: tl.constexpr, AXIS: tl.constexpr):
    i = tl.arange(0, 8)[:, None] * 16 + tl.arange(0, 16)[None, :]
    v = tl.load(x + i)
    if OP == "sum":
        result = v.sum(AXIS, keep_dims=True)
    elif OP == "total":
        result = tl.sum(v)
    elif OP == "max":
        result = tl.max(v, AXIS, keep_dims=True)
    elif OP == "argmin":
        result = tl.argmin(v, AXIS, keep_dims=True)
    elif OP == "argmax":
        _, result = tl.max(v, AXIS, return_indices=True, keep_dims=True)
    elif OP == "branching":
        result = v.reduce(AXIS, larger, keep_dims=True)
    elif OP == "cumsum":
        result = tl.cumsum(v, AXIS)
    elif OP == "reverse":
        result = tl.cumsum(v, AXIS, reverse=True)
    elif OP == "cummax":
        result = tl.associative_scan(v, AXIS, larger)
    elif OP == "sort":
        result = tl.sort(v, descending=True)
    elif OP == "flip":
        result = tl.flip(v, AXIS)
    elif OP == "map":
        result = tl.map_elementwise(halve_if_positive, v.to(tl.float32))
    tl.store(out + i, result)


REFERENCES = {
    "sum": lambda x, axis: x.sum(axis, keepdim=True),
    "total": lambda x, axis: x.sum(),
    "max": lambda x, axis: x.amax(axis, keepdim=True),
    "argmin": lambda x, axis: x.argmin(axis, keepdim=True),
    "argmax": lambda x, axis: x.argmax(axis, keepdim=True),
    "branching": lambda x, axis: x.amax(axis, keepdim=True),
    "cumsum": torch.cumsum,
    "reverse": lambda x, axis: x.flip(axis).cumsum(axis).flip(axis),
    "cummax": lambda x, axis: x.cummax(axis).values,
    "sort": lambda x, axis: x.sort(descending=True).values,
    "flip": lambda x, axis: x.flip(axis),
    "map": lambda x, axis: torch.where(x > 0, x / 2, x),
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.int32])
@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("op", REFERENCES)
def test_on_small_integers_every_type_is_exact(op, axis, dtype):
    x, out = torch.randint(-5, 6, (8, 16), generator=torch.Generator().manual_seed(0)), torch.empty(8, 16)
    rows_kernel[(1,)](x.to(dtype), out, op, axis)
    assert torch.equal(out, REFERENCES[op](x, axis).float().expand(8, 16))


def test_a_scan_keeps_its_operands_in_order():
    @triton.jit
    def kernel(a, b, out):
        i = tl.arange(0, 64)
        _, states = tl.associative_scan((tl.load(a + i), tl.load(b + i)), 0, recur)
        tl.store(out + i, states)

    a, b, out = torch.linspace(0.2, 1, 64), torch.linspace(-1, 1, 64), torch.empty(64)
    kernel[(1,)](a, b, out)
    torch.testing.assert_close(out, b + a * torch.cat([torch.zeros(1), out[:-1]]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_sums_form_a_tree(dtype):
    @triton.jit
    def kernel(x, out):
        columns = tl.arange(0, 2)
        tl.store(out + columns, tl.sum(tl.load(x + tl.arange(0, 4096)[:, None] * 2 + columns), 0))

    out = torch.empty(2)
    kernel[(1,)](torch.ones(4096, 2, dtype=dtype), out)
    assert out.tolist() == [4096, 4096]


def test_histogram_drops_what_has_no_bin():
    @triton.jit
    def kernel(x, out):
        tl.store(out + tl.arange(0, 4), tl.histogram(tl.load(x + tl.arange(0, 4)), 4))

    out = torch.empty(4)
    kernel[(1,)](torch.tensor([0, 3, 4, 3], dtype=torch.int32), out)
    assert out.tolist() == [1, 0, 0, 2]


def test_random_integers_are_philox():
    @triton.jit
    def kernel(out, seed):
        tl.store(out, tl.randint(seed, tl.program_id(0)).to(tl.uint32))

    out = torch.empty(1, dtype=torch.int64)
    kernel[(1,)](out, 0)
    assert out.item() == 0x6627E8D5  # Philox4x32-10 of a zero key and counter
