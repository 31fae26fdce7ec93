"""Weights and biases are packed into one matrix when the module is built, with the three sigmoid gates side by side."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        cell = nn.LSTMCell(width, hidden)
        joined = torch.cat([cell.weight_ih, cell.weight_hh, (cell.bias_ih + cell.bias_hh)[:, None]], 1)
        write, forget, new, show = joined.detach().chunk(4)
        self.packed = nn.Parameter(torch.cat([write, forget, show, new]))

    def forward(self, x, h, c):
        z = F.linear(torch.cat([x, h, torch.ones_like(x[:, :1])], 1), self.packed)
        write, forget, show = z[:, : 3 * h.shape[1]].sigmoid().chunk(3, 1)
        c = torch.addcmul(forget * c, write, z[:, 3 * h.shape[1] :].tanh())
        return show * c.tanh(), c
