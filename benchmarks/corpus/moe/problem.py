"""A top-2 mixture of experts in float32: every expert runs on every token, and the router's weights pick among them."""

import torch
import torch.nn as nn
import torch.nn.functional as F

TOKENS = 40
WIDTH = 24
HIDDEN = 32
EXPERTS = 6


class Model(nn.Module):
    def __init__(self, width, hidden, experts):
        super().__init__()
        self.up = nn.Parameter(torch.randn(experts, width, hidden) / width**0.5)
        self.down = nn.Parameter(torch.randn(experts, hidden, width) / hidden**0.5)

    def forward(self, x, logits):
        top, expert = logits.topk(2, dim=-1)
        weight = torch.zeros_like(logits).scatter(1, expert, top.softmax(-1))
        return (F.silu(x @ self.up) @ self.down * weight.T[..., None]).sum(0)


def get_inputs():
    return [torch.randn(TOKENS, WIDTH), torch.randn(TOKENS, EXPERTS)]


def get_init_inputs():
    return [WIDTH, HIDDEN, EXPERTS]
