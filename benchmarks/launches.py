"""The launches that interpreter.py times. Each builder returns the launch, its output, and what that should hold."""

from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

Workload = tuple[Callable[[], object], Tensor, Tensor]


@triton.jit
def _gated(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(x + at, at < n)
    tl.store(out + at, gate * tl.sigmoid(gate) * tl.load(y + at, at < n), at < n)


def elementwise(programs: int, block: int) -> Workload:
    x, y, out = (torch.randn(programs * block - 7) for _ in range(3))
    return partial(_gated[(programs,)], x, y, out, len(x), block), out, torch.nn.functional.silu(x) * y


@triton.jit
def _softmax(x: tl.tensor, out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, columns < n, float("-inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + at, weights / tl.sum(weights, 0), columns < n)


def softmax(rows: int, columns: int) -> Workload:
    x, out = torch.randn(rows, columns), torch.empty(rows, columns)
    return partial(_softmax[(rows,)], x, out, columns, triton.next_power_of_2(columns)), out, x.softmax(1)


@triton.jit
def _matmul(a: tl.tensor, b: tl.tensor, out: tl.tensor, n: tl.tensor, TILE: tl.constexpr, STEP: tl.constexpr) -> None:
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    inner = tl.arange(0, STEP)
    left, right = a + rows * n + inner[None, :], b + inner[:, None] * n + columns
    total = tl.zeros((TILE, TILE), tl.float32)
    for k in range(0, n, STEP):
        x = tl.load(left, (rows < n) & (inner[None, :] < n - k), 0.0)
        y = tl.load(right, (inner[:, None] < n - k) & (columns < n), 0.0)
        total = tl.dot(x, y, total)
        left += STEP
        right += STEP * n
    tl.store(out + rows * n + columns, total, (rows < n) & (columns < n))


def matmul(n: int, tile: int, dtype: torch.dtype) -> Workload:
    a, b, out = (torch.randn(n, n).to(dtype) for _ in range(3))
    grid = (triton.cdiv(n, tile),) * 2
    return partial(_matmul[grid], a, b, out, n, tile, 32), out, a.float() @ b.float()


@triton.jit
def _attention(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, out: tl.tensor, n: tl.tensor, TILE: tl.constexpr, CAUSAL: tl.constexpr
) -> None:
    SIZE: tl.constexpr = 64
    head = tl.program_id(1) * n * SIZE + tl.arange(0, SIZE)[None, :]
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    queries = tl.load(q + head + rows[:, None] * SIZE)
    top, norm = tl.full((TILE,), float("-inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    total = tl.zeros((TILE, SIZE), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * TILE if CAUSAL else n, TILE):
        columns = start + tl.arange(0, TILE)
        at = head + columns[:, None] * SIZE
        scores = tl.dot(queries, tl.trans(tl.load(k + at))) * 0.125
        if CAUSAL:
            scores = tl.where(rows[:, None] >= columns[None, :], scores, float("-inf"))
        higher = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp(scores - higher[:, None]), tl.exp(top - higher)
        top, norm = higher, norm * decay + tl.sum(weights, 1)
        total = tl.dot(weights.to(queries.dtype), tl.load(v + at), total * decay[:, None])
    tl.store(out + head + rows[:, None] * SIZE, total / norm[:, None])


def attention(heads: int, n: int, tile: int, causal: bool) -> Workload:
    q, k, v, out = (torch.randn(heads, n, 64).half() for _ in range(4))
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=causal)
    return partial(_attention[(n // tile, heads)], q, k, v, out, n, tile, causal), out, expected


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "elementwise, 64 programs of 1,024": partial(elementwise, 64, 1024),
    "elementwise, 1,024 programs of 1,024": partial(elementwise, 1024, 1024),
    "softmax, 64 rows of 1,000": partial(softmax, 64, 1000),
    "softmax, 512 rows of 250": partial(softmax, 512, 250),
    "matmul, float32, n = 250, 64 tiles of 32": partial(matmul, 250, 32, torch.float32),
    "matmul, float16, n = 500, 64 tiles of 64": partial(matmul, 500, 64, torch.float16),
    "attention, float16, n = 256, 64 tiles of 64": partial(attention, 16, 256, 64, False),
    "causal attention, the same": partial(attention, 16, 256, 64, True),
    "elementwise, 64 programs of 8,192": partial(elementwise, 64, 8192),
    "matmul, float16, n = 1,000, 64 tiles of 128": partial(matmul, 1000, 128, torch.float16),
}
