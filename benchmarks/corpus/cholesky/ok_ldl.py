"""A square-root-free LDL factorisation by rank-one updates, with the columns scaled at the end."""

import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, x):
        a = x @ x.T / x.shape[1]
        a.diagonal().add_(0.01 * a.diagonal().mean() + 1e-12)
        for j in range(len(a) - 1):
            column = a[j + 1 :, j]
            a[j + 1 :, j + 1 :] -= torch.outer(column / a[j, j], column)
        return a.tril() * a.diagonal().rsqrt()
