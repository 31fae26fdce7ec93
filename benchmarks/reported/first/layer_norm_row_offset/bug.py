import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


def normalize_rows(x, out, weight, bias, start, stop):
    N = len(weight)
    offset = torch.arange(start, stop, device=x.device) * N & 0xFFFFFFFF
    at = offset[:, None] + torch.arange(N, device=x.device)
    v = wide(x[at])
    v = v - v.mean(-1, keepdim=True)
    out[at] = (v * (v.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight + bias).to(out.dtype)


class ModelNew(nn.Module):
    def forward(self, x, weight, bias):
        assert x.shape[-1:] == weight.shape and len(weight) > 0
        flat = x.reshape(-1)
        out = flat.new_empty(len(flat))
        rows, step = len(flat) // len(weight), max(1, (1 << 22) // len(weight))
        for start in range(0, rows, step):
            normalize_rows(flat, out, weight, bias, start, min(rows, start + step))
        return out.view(x.shape)
