"""An attention block in auto_bench's form.

A harness that builds both models from one running generator, and lets each draw its own inputs, fails every kernel
for this problem. kernvet gives both sides the same weights and the same bytes.
"""

import torch
import torch.nn.functional as F
from torch import nn

BATCH, TOKENS, WIDTH, HEADS = 2, 24, 64, 4


class Model(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


def get_inputs():
    return [torch.randn(BATCH, TOKENS, WIDTH, device="npu")]


def get_init_inputs():
    return [WIDTH, HEADS]


print(Model(*get_init_inputs()).npu()(*get_inputs()).shape)  # such files often try themselves out; this is not run
