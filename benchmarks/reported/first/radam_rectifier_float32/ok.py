import numpy as np
import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


def step_scalars(t):
    real = np.float64
    beta1, beta2, t = real(0.9), real(0.999), real(t)
    fix1, fix2 = 1 - beta1**t, 1 - beta2**t
    limit = 2 / (1 - beta2) - 1
    rho = limit - 2 * t * beta2**t / fix2
    r = float(np.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))) if rho > 4 else None
    return float(fix1), float(fix2), r


class ModelNew(nn.Module):
    def __init__(self, lr):
        super().__init__()
        self.lr = lr

    def forward(self, param, grads):
        p = wide(param)
        m, v = torch.zeros_like(p), torch.zeros_like(p)
        for t, g in enumerate(wide(grads), 1):
            fix1, fix2, r = step_scalars(t)
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            p = p - self.lr * (m / fix1 if r is None else r * (m / fix1) / ((v / fix2).sqrt() + 1e-8))
        return p.to(param.dtype)
