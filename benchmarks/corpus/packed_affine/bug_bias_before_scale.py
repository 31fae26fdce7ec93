import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, c):
        super().__init__()
        self.gb = nn.Parameter(torch.cat([torch.ones(c), torch.zeros(c)]))

    def forward(self, x):  # FAULTY: adds the bias before the scale
        g, b = self.gb.chunk(2)
        return (torch.nn.functional.layer_norm(x, x.shape[-1:]) + b) * g
