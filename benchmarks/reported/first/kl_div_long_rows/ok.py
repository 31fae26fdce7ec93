import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def row_loss(logp, target, out, V, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    out += row
    total = 0.0
    for start in range(0, V, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        y = tl.load(logp + row * V + cols, cols < V, 0.0)
        t = tl.load(target + row * V + cols, cols < V, 0.0)
        part = tl.sum(t * (tl.log(tl.where(t == 0, 1.0, t)) - y), 0)
        total += part
    tl.store(out, total)


class Divergence(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logp, target):
        rows, V = logp.shape
        ctx.save_for_backward(target)
        out = logp.new_zeros(rows)
        row_loss[(rows,)](logp.contiguous(), target.contiguous(), out, V, min(16384, triton.next_power_of_2(V)))
        return out.sum() / rows

    @staticmethod
    def backward(ctx, grad):
        (target,) = ctx.saved_tensors
        return -target * (grad / len(target)), None


class ModelNew(nn.Module):
    def forward(self, logp, target):
        assert logp.dtype == target.dtype == torch.float32
        assert logp.dim() == 2 and logp.shape == target.shape and not target.requires_grad
        return Divergence.apply(logp, target)
