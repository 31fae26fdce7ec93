"""The reference, the steps of one request batch, and the space of paths."""

import torch
from torch import nn

import kernvet as kv

SLOTS, CAPACITY, D = 5, 32, 16
DECODES = 4

SPACE = kv.Space(
    metadata=kv.Env("DECODE_METADATA", ["graph", "host"]),
    captured=kv.Choice([False, True]),
    batch=kv.Choice([1, 3]),
    prompt=kv.Choice([4, 14]),  # four decodes after the longer one cross into a second block
)
GRAPH = kv.Graph(steps="decode", buckets=[1, 4], pad={"q": torch.nan, "k": 0, "v": 0, "slots": 0, "lengths": 1})


class Reference(nn.Module):
    def __init__(self, slots, capacity, d):
        super().__init__()
        self.register_buffer("keys", torch.zeros(slots, capacity, d))
        self.register_buffer("values", torch.zeros(slots, capacity, d))

    def prefill(self, k, v, slots):
        self.keys[slots, : k.shape[1]], self.values[slots, : v.shape[1]] = k, v

    def decode(self, q, k, v, slots, lengths):
        self.keys[slots, lengths - 1], self.values[slots, lengths - 1] = k, v
        scores = torch.einsum("bd,bnd->bn", q, self.keys[slots]) * D**-0.5
        live = torch.arange(CAPACITY, device=q.device) < lengths[:, None]
        return torch.einsum("bn,bnd->bd", scores.masked_fill(~live, -torch.inf).softmax(-1), self.values[slots])


def steps(c):
    slots = 1 + torch.randperm(SLOTS - 1)[: c.batch]
    yield kv.Step("prefill", torch.randn(c.batch, c.prompt, D), torch.randn(c.batch, c.prompt, D), slots)
    for length in range(c.prompt + 1, c.prompt + 1 + DECODES):
        q, k, v = (torch.randn(c.batch, D) for _ in range(3))
        yield kv.Step("decode", q, k, v, slots, torch.full((c.batch,), length))


def suite(kernel, space=SPACE):
    return kv.Suite(
        "decode",
        reference=Reference,
        kernel=kernel,
        init=lambda c: (SLOTS, CAPACITY, D),
        space=space,
        steps=steps,
        graph=lambda c: c.captured and GRAPH,
        cases=16,
    )
