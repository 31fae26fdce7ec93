"""Attention in Triton, forward and backward, with sinks, dense or ragged batches, and two layouts of its statistics.

Two faults are planted, each under `if faulty`. Rows past a sequence's end are never written: nobody defines them.
"""

import torch
import triton
import triton.language as tl

TILED = (64, 128, 256)  # the value head sizes that have a path of their own


@triton.jit
def tile(ptr, start, length, width, S: tl.constexpr, W: tl.constexpr):
    """The addresses and the mask of one head of one sequence. The grid is (batch, heads)."""
    row, column = tl.arange(0, S)[:, None], tl.arange(0, W)[None, :]
    at = ptr + ((start + row) * tl.num_programs(1) + tl.program_id(1)) * width + column
    return at, (row < length) & (column < width)


@triton.jit
def load(ptr, start, length, width, S: tl.constexpr, W: tl.constexpr):
    at, mask = tile(ptr, start, length, width, S, W)
    return tl.load(at, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def store(ptr, value, start, length, width, S: tl.constexpr, W: tl.constexpr):
    at, mask = tile(ptr, start, length, width, S, W)
    tl.store(at, value, mask=mask)


@triton.jit
def softmax(q, k, sink, length, scale, S: tl.constexpr):
    scores = tl.dot(q, tl.trans(k), input_precision="ieee") * scale
    scores = tl.where(tl.arange(0, S)[None, :] < length, scores, -float("inf"))
    top = tl.maximum(tl.max(scores, 1), sink)
    lse = top + tl.log(tl.sum(tl.exp(scores - top[:, None]), 1) + tl.exp(sink - top))
    return tl.exp(scores - lse[:, None]), lse


@triton.jit
def forward(Q, K, V, Sinks, Starts, Lengths, Out, Stats, row_step, head_step, d, d_v, scale, S: tl.constexpr,
            D: tl.constexpr, DV: tl.constexpr):  # fmt: skip
    head, row = tl.program_id(1), tl.arange(0, S)
    start, length = tl.load(Starts + tl.program_id(0)), tl.load(Lengths + tl.program_id(0))
    q, k = load(Q, start, length, d, S, D), load(K, start, length, d, S, D)
    p, lse = softmax(q, k, tl.load(Sinks + head), length, scale, S)
    store(Out, tl.dot(p, load(V, start, length, d_v, S, DV), input_precision="ieee"), start, length, d_v, S, DV)
    tl.store(Stats + (start + row) * row_step + head * head_step, lse, mask=row < length)


@triton.jit
def backward(Q, K, V, Sinks, Starts, Lengths, DOut, DQ, DK, DV_, DSinks, d, d_v, sink_width, scale, S: tl.constexpr,
             D: tl.constexpr, DV: tl.constexpr):  # fmt: skip
    sequence, head = tl.program_id(0), tl.program_id(1)
    start, length, sink = tl.load(Starts + sequence), tl.load(Lengths + sequence), tl.load(Sinks + head)
    q, k = load(Q, start, length, d, S, D), load(K, start, length, d, S, D)
    v, do = load(V, start, length, d_v, S, DV), load(DOut, start, length, d_v, S, DV)
    p, lse = softmax(q, k, sink, length, scale, S)
    out_do = tl.dot(p, v, input_precision="ieee") * do
    ds = p * (tl.dot(do, tl.trans(v), input_precision="ieee") - tl.sum(out_do, 1)[:, None]) * scale
    store(DQ, tl.dot(ds, k, input_precision="ieee"), start, length, d, S, D)
    store(DK, tl.dot(tl.trans(ds), q, input_precision="ieee"), start, length, d, S, D)
    store(DV_, tl.dot(tl.trans(p), do, input_precision="ieee"), start, length, d_v, S, DV)
    delta = tl.sum(tl.where(tl.arange(0, DV)[None, :] < sink_width, out_do, 0.0), 1)
    tl.store(DSinks + sequence * tl.num_programs(1) + head, -tl.sum(tl.exp(sink - lse) * delta, 0))


def blocks(longest, q, v):
    return [max(16, triton.next_power_of_2(size)) for size in (longest, q.shape[-1], v.shape[-1])]


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, sink, lengths, offsets, head_major, faulty):
        q, k, v, lengths = (t.contiguous() for t in (q, k, v, lengths))
        batch, (heads, d), d_v, rows = len(lengths), q.shape[-2:], v.shape[-1], q.shape[:-2]
        starts = torch.arange(batch, device=q.device) * q.shape[1] if offsets is None else offsets.contiguous()
        sinks = q.new_full((heads,), -torch.inf, dtype=torch.float32) if sink is None else sink.contiguous()
        out = torch.empty_like(v)
        stats = q.new_empty((heads, *rows) if head_major else (*rows, heads), dtype=torch.float32)
        steps = (1, rows.numel()) if head_major else (heads, 1)
        if faulty and offsets is not None:
            steps = (heads, 1)  # the ragged path ignores the layout that was asked for
        ctx.blocks = blocks(int(lengths.max()), q, v)
        forward[(batch, heads)](q, k, v, sinks, starts, lengths, out, stats, *steps, d, d_v, d**-0.5, *ctx.blocks)
        ctx.save_for_backward(q, k, v, sinks, starts, lengths)
        ctx.mark_non_differentiable(stats)
        ctx.sink_width = d_v
        if faulty and offsets is not None and d_v not in TILED:
            ctx.sink_width = d_v // 2  # the general ragged path sums half of each row for the sink's gradient
        return out, stats

    @staticmethod
    def backward(ctx, dout, _):
        q, k, v, sinks, _, lengths = saved = ctx.saved_tensors
        grid, d = (len(lengths), len(sinks)), q.shape[-1]
        grads, dsinks = [torch.empty_like(t) for t in (q, k, v)], sinks.new_empty(grid)
        backward[grid](*saved, dout.contiguous(), *grads, dsinks, d, v.shape[-1], ctx.sink_width, d**-0.5, *ctx.blocks)
        return *grads, dsinks.sum(0) if ctx.needs_input_grad[3] else None, None, None, None, None


def shipped(q, k, v, sink, lengths, offsets, head_major):
    return Attention.apply(q, k, v, sink, lengths, offsets, head_major, True)


def mended(q, k, v, sink, lengths, offsets, head_major):
    return Attention.apply(q, k, v, sink, lengths, offsets, head_major, False)
