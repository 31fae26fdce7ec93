"""Norms and a matrix product of uncentred points cancel when the points lie far from the origin."""

import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, x, y):
        return (x.square().sum(1)[:, None] + y.square().sum(1) - 2 * x @ y.T).clamp(min=0).sqrt()
