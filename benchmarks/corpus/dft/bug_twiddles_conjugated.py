"""The twiddle factors have the sign of the inverse transform."""

import math

import torch
import torch.nn as nn


def roots(rows, cols, n, like):
    power = torch.arange(rows, device=like.device)[:, None] * torch.arange(cols, device=like.device) % n
    angle = power.double() * (-2 * math.pi / n)
    return torch.complex(angle.cos(), angle.sin()).to(like.dtype)


class ModelNew(nn.Module):
    def forward(self, x):
        n = x.shape[-1]
        p = max(d for d in range(1, math.isqrt(n) + 1) if n % d == 0)
        q = n // p
        y = (roots(p, p, p, x) @ x.unflatten(-1, (p, q))) * roots(p, q, n, x).conj()
        return (y @ roots(q, q, q, x)).mT.flatten(-2)
