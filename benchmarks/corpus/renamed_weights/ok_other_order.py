import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.up_proj = nn.Linear(c, c, bias=False)
        self.gate_proj = nn.Linear(c, c, bias=False)

    def forward(self, x):
        return torch.nn.functional.silu(self.gate_proj(x)) * self.up_proj(x)
