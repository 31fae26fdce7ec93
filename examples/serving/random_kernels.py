"""Random kernels in Triton. Neither draws the numbers that torch would."""

import torch
import triton
import triton.language as tl


@triton.jit
def _drop(x, y, n, p, seed, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i, i < n).to(tl.float32)
    tl.store(y + i, tl.where(tl.rand(seed, i) >= p, values / (1 - p), 0.0), i < n)


def _launch(x, p, seed):
    y = torch.empty_like(x := x.contiguous())
    _drop[(triton.cdiv(x.numel(), 4096),)](x, y, x.numel(), p, seed, 4096)
    return y


class Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, p, seed):
        ctx.p, ctx.seed = p, seed
        return _launch(x, p, seed)

    @staticmethod
    def backward(ctx, upstream):
        return _launch(upstream, ctx.p, ctx.seed), None, None


def dropout(x, p, seed):
    """It stores no mask: the backward draws that again from the seed."""
    return Dropout.apply(x, p, seed)


@triton.jit
def _pick(logits, least, tokens, rows, vocabulary, temperature, seed, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    row, token = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS), tl.arange(0, BLOCK)
    at, inside = row[:, None] * vocabulary + token, (row[:, None] < rows) & (token < vocabulary)
    scores = tl.load(logits + at, inside, -float("inf")).to(tl.float32)
    allowed = scores >= tl.load(least + row, row < rows, 0).to(tl.float32)[:, None]
    noise = -tl.log(-tl.log(tl.maximum(tl.rand(seed, at), 1e-10)))
    scores = (scores - tl.max(scores, 1)[:, None]) / temperature + noise
    tl.store(tokens + row, tl.argmax(tl.where(allowed, scores, -float("inf")), 1), row < rows)


def sample(logits, k, temperature):
    """Top-k sampling by the Gumbel trick, which needs no softmax."""
    (rows, vocabulary), seed = logits.shape, int(torch.randint(2, 2**31 - 1, ()))
    least = logits.topk(k).values[:, -1].contiguous()
    tokens, block = logits.new_empty(rows, dtype=torch.int64), triton.next_power_of_2(vocabulary)
    each = max(1, 8192 // block)
    _pick[(triton.cdiv(rows, each),)](
        logits.contiguous(), least, tokens, rows, vocabulary, temperature, seed, each, block
    )
    return tokens
