import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


class ModelNew(nn.Module):
    def forward(self, mean, var, run_mean, run_var, w_mean, w_var, b_mean, b_var):
        m, s, wm, wv, bm, bv = (wide(t)[:, None, None] for t in (run_mean, run_var, w_mean, w_var, b_mean, b_var))
        a, v = wide(mean), wide(var)
        inv = 1 / (s + 1e-5)
        a2, m2 = a * a, m * m
        out_mean = inv.sqrt() * (a - m) * wm + bm
        out_var = inv * (v * wm * wm + wv * (a2 - m2 + v)) + bv
        return out_mean.to(mean.dtype), out_var.to(mean.dtype)
