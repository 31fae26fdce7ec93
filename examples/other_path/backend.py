"""A decode attention back end with two paths, as a serving engine has.

With DECODE_METADATA=host, a host step builds the metadata ahead of each decode and keeps it across steps. With
DECODE_METADATA=graph, which is the old path, it is built on the device, inside the captured graph. The default has
just been flipped to the first.
"""

import os

import torch
import triton
import triton.language as tl
from torch import nn

ON_HOST = os.environ.get("DECODE_METADATA", "host") == "host"
BLOCK = 16


@triton.jit
def decode_kernel(
    q, keys, values, slots, lengths, blocks, out, CAPACITY: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr
):
    row, d = tl.program_id(0), tl.arange(0, D)
    slot, length = tl.load(slots + row), tl.load(lengths + row)
    query = tl.load(q + row * D + d) * D**-0.5
    top, total, acc = -float("inf"), 0.0, tl.zeros([D], tl.float32)
    for block in range(tl.load(blocks)):
        at = block * BLOCK + tl.arange(0, BLOCK)
        where, live = (slot * CAPACITY + at[:, None]) * D + d, at < length
        scores = tl.where(live, tl.sum(tl.load(keys + where, live[:, None], 0.0) * query, 1), -float("inf"))
        new_top = tl.maximum(top, tl.max(scores))
        p, rescale = tl.exp(scores - new_top), tl.exp(top - new_top)
        acc = acc * rescale + tl.sum(p[:, None] * tl.load(values + where, live[:, None], 0.0), 0)
        top, total = new_top, total * rescale + tl.sum(p)
    tl.store(out + row * D + d, acc / total)


class Mended(nn.Module):
    """Slot 0 of the cache is spare: the padded rows of a batch go there."""

    def __init__(self, slots, capacity, d):
        super().__init__()
        self.register_buffer("keys", torch.zeros(slots, capacity, d))
        self.register_buffer("values", torch.zeros(slots, capacity, d))
        self.register_buffer("blocks", torch.zeros(1, dtype=torch.int64))  # that the longest sequence spans

    def prefill(self, k, v, slots):
        self.keys[slots, : k.shape[1]], self.values[slots, : v.shape[1]] = k, v

    def decode_host_step(self, q, k, v, slots, lengths):
        if ON_HOST:
            self.blocks.fill_(triton.cdiv(lengths.max().item(), BLOCK))

    def decode(self, q, k, v, slots, lengths):
        self.keys[slots, lengths - 1], self.values[slots, lengths - 1] = k, v
        blocks = self.blocks if ON_HOST else (lengths.amax(0, keepdim=True) + BLOCK - 1) // BLOCK
        out = torch.empty_like(q)
        decode_kernel[(len(q),)](q, self.keys, self.values, slots, lengths, blocks, out, *self.keys.shape[1:], BLOCK)
        return out


class Shipped(Mended):
    """Its host step binds a tensor for each count. An eager call finds it, and a graph reads the one it captured."""

    def __init__(self, slots, capacity, d):
        super().__init__(slots, capacity, d)
        self.register_buffer("counts", torch.arange(triton.cdiv(capacity, BLOCK) + 1), persistent=False)

    def decode_host_step(self, q, k, v, slots, lengths):
        if ON_HOST:
            self.blocks = self.counts[triton.cdiv(lengths.max().item(), BLOCK), None]
