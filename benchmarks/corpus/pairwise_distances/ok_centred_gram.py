"""Norms and one matrix product of centred points; pairs that would cancel are redone from their differences."""

import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, x, y):
        centre = y.mean(0)
        a, b = x - centre, y - centre
        norms = a.square().sum(1)[:, None] + b.square().sum(1)
        squared = norms - 2 * a @ b.T
        row, col = (squared < 0.5 * norms).nonzero(as_tuple=True)
        squared[row, col] = (x[row] - y[col]).square().sum(1)
        return squared.sqrt()
