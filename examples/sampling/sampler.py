"""Top-k sampling with a temperature, by the Gumbel trick: no softmax, and no sort of the whole vocabulary."""

import torch
import triton
import triton.language as tl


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
    (rows, vocabulary), seed = logits.shape, int(torch.randint(2, 2**31 - 1, ()))
    least = logits.topk(k).values[:, -1].contiguous()
    tokens, block = logits.new_empty(rows, dtype=torch.int64), triton.next_power_of_2(vocabulary)
    each = max(1, 8192 // block)
    _pick[(triton.cdiv(rows, each),)](
        logits.contiguous(), least, tokens, rows, vocabulary, temperature, seed, each, block
    )
    return tokens
