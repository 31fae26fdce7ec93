"""Assertions, assumptions, hints and the alignment of descriptors."""

from contextlib import nullcontext

import pytest
import torch
import triton
import triton.language as tl

from kernvet.backends.triton import compiler, metered
from kernvet.backends.triton.errors import FalsePromise


@triton.jit
def claims(out, n, KIND: tl.constexpr):
    i = tl.program_id(0) * 4 + tl.arange(0, 4)
    if KIND == "call":
        tl.device_assert(i < n, "too far", mask=i != 7)
    elif KIND == "statement":
        assert i < n
    elif KIND == "assume":
        tl.assume(tl.program_id(0) * 4 + 3 < n)
    else:
        tl.assume(n > 0)
    tl.store(out + i, 1.0)


@pytest.mark.parametrize(
    ("kind", "enough", "words"),
    [("call", 7, r"assertion failed \(too far\)"), ("statement", 8, r"\(i < n\)"), ("assume", 8, "tl.assume is false")],
)
def test_a_false_claim_is_a_fault(kind, enough, words):
    claims[(2,)](torch.zeros(8), enough, kind)
    with pytest.raises(FalsePromise, match=rf"{words}.* in program \(1, 0, 0\) at .*test_promises.py:\d+"):
        claims[(2,)](torch.zeros(8), enough - 1, kind)


def test_calling_zero_positive_is_left_open():
    with metered(None) as meter:
        claims[(2,)](torch.zeros(8), 0, "positive")
    assert "calls 0 positive" in meter.unchecked[0]
    with pytest.raises(FalsePromise):
        claims[(2,)](torch.zeros(8), -1, "positive")


@triton.jit
def hinted(x, out, n, HINT: tl.constexpr):
    i = tl.arange(0, 512)
    start, source, target = tl.program_id(0) * n, i, i
    if HINT == "start":
        start = tl.multiple_of(start, 4)
    elif HINT == "bytes":
        x = tl.multiple_of(x + start, 4) - start
    elif HINT == "argument":
        start = tl.program_id(0) * tl.multiple_of(n, 16)
    elif HINT == "too large":
        source = tl.multiple_of(i + 512, 4096) - 512
    elif HINT == "load":
        start, source = 0, tl.max_contiguous(tl.multiple_of(tl.where(i < n, i, 0), 512), 512)
    elif HINT == "store":
        start, target = 0, tl.max_contiguous(tl.multiple_of(i % n, 512), 512)
    found = tl.load(x + start + source)
    tl.store(out + tl.program_id(0) * 512 + target, found)


def rows(n, hint):
    out = torch.zeros(2, 512)
    with metered(None) as meter:
        hinted[(2,)](torch.arange(1024.0), out, n, hint)
    assert not meter.unchecked
    return out


@pytest.mark.parametrize(("n", "hint"), [(12, "start"), (13, "bytes"), (13, "argument")])
def test_the_compiler_is_not_asked_without_cause(n, hint, monkeypatch):
    monkeypatch.setattr(compiler, "_ask", None)
    assert rows(n, hint)[1, 0] == n


def test_nor_is_it_asked_about_scalar_accesses(monkeypatch):
    @triton.jit
    def kernel(x):
        tl.store(x + tl.multiple_of(tl.program_id(0), 8), 1.0)

    monkeypatch.setattr(compiler, "_ask", None)
    kernel[(2,)](torch.zeros(2))


def test_a_false_hint_that_changes_no_access_is_no_fault():
    assert rows(13, "too large")[1, 0] == 13
    assert rows(12, "store")[1, 0] == 504


def test_a_false_hint_that_misaligns_a_vector_is_a_fault():
    words = (
        r"misaligned address: the tl.multiple_of at \S+ is false, .* load .* 16 bytes at once, in program \(1, 0, 0\)"
    )
    with pytest.raises(FalsePromise, match=words):
        rows(14, "start")


def test_a_load_after_a_false_hint_finds_what_a_gpu_would():
    assert rows(6, "load")[0, :12].tolist() == [0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3]


def test_a_store_that_a_false_hint_moves_is_a_fault():
    with pytest.raises(FalsePromise, match="misplaced store"):
        rows(510, "store")


def test_a_silent_compiler_leaves_a_false_hint_unchecked(monkeypatch):
    monkeypatch.setattr(compiler, "_ask", lambda _: compiler.Opinion(unchecked="it is away"))
    with metered(None) as meter:
        hinted[(2,)](torch.zeros(1024), torch.zeros(2, 512), 14, "start")
    assert meter.unchecked == ["whether a false hint of hinted does harm: it is away"]


@triton.jit
def matmul(a, b, out, m, n, B: tl.constexpr):
    i = tl.arange(0, B)
    rows, columns = tl.program_id(0) * B + i, tl.program_id(1) * B + i
    wrapped_rows = tl.max_contiguous(tl.multiple_of(rows % m, B), B)
    wrapped_columns = tl.max_contiguous(tl.multiple_of(columns % n, B), B)
    total = tl.zeros((B, B), tl.float32)
    for k in range(0, 96, B):
        left = tl.load(a + wrapped_rows[:, None] * 96 + (k + i)[None, :])
        right = tl.load(b + (k + i)[:, None] * n + wrapped_columns[None, :])
        total = tl.dot(left, right, total)
    tl.store(out + rows[:, None] * n + columns[None, :], total, (rows[:, None] < m) & (columns[None, :] < n))


@pytest.mark.parametrize("n", [48, 37])
def test_wrapping_the_edge_tiles_of_a_matmul_is_harmless(n):
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randint(4, shape, generator=generator).half() for shape in [(45, 96), (96, n)])
    out = torch.empty(45, n)
    with metered(None) as meter:
        matmul[(2, 2)](a, b, out, 45, n, 32)
    assert torch.equal(out, a.float() @ b.float())
    assert not meter.unchecked


@pytest.mark.parametrize(
    ("shift", "height", "stride", "column", "words"),
    [
        (1, 2, 8, 0, "its base is 4"),
        (0, 2, 6, 0, "its stride 0 is 8"),
        (0, 2, 8, 3, "a tile.* is 12"),
        (4, 1, 6, 4, ""),
    ],
)
def test_descriptors_must_be_aligned(shift, height, stride, column, words):
    @triton.jit
    def kernel(x, shift, height, stride, column):
        tl.make_tensor_descriptor(x + shift, [height, 6], [stride, 1], [2, 4]).load([0, column])

    with pytest.raises(FalsePromise, match=f"misaligned descriptor: .*{words} bytes past") if words else nullcontext():
        kernel[(2,)](torch.zeros(32), shift, height, stride, column)
