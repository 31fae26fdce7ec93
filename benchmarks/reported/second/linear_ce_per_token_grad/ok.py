import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def rescale(src, factor, out, N, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(src + row * N + cols, cols < N, 0.0)
    tl.store(out + row * N + cols, x * tl.load(factor + row), cols < N)


def scaled(t, factor):
    out = t.new_empty(t.shape)
    rescale[(len(t), triton.cdiv(t.shape[1], 1024))](t.contiguous(), factor.contiguous(), out, t.shape[1], 1024)
    return out


class LinearLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, target):
        live = target != -100
        index = target.masked_fill(~live, 0)[:, None]
        logp = (x @ weight.T).log_softmax(-1)
        dlogits = logp.exp().scatter_add(1, index, -torch.ones_like(logp[:, :1])) * live[:, None]
        ctx.save_for_backward(dlogits, x, weight)
        return torch.where(live, -logp.gather(1, index)[:, 0], 0.0)

    @staticmethod
    def backward(ctx, grad):
        dlogits, x, weight = ctx.saved_tensors
        dlogits = scaled(dlogits, grad)
        return dlogits @ weight, dlogits.T @ x, None


class ModelNew(nn.Module):
    def forward(self, x, weight, target):
        assert x.dtype == weight.dtype == torch.float32 and x.dim() == 2
        with torch.autocast(x.device.type, enabled=False):
            return LinearLoss.apply(x, weight, target)
