import torch
from torch import nn


class ModelNew(nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x)
