import torch
import torch.nn.functional as F
from torch import nn

THREADS, PER_THREAD = 32, 4


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


class Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out, index = F.max_pool2d(x, 3, 2, return_indices=True)
        ctx.save_for_backward(index)
        ctx.shape = x.shape
        ctx.channels_last = not x.is_contiguous() and x.is_contiguous(memory_format=torch.channels_last)
        return out

    @staticmethod
    def backward(ctx, grad):
        N, C, H, W = ctx.shape
        routed = wide(grad).new_zeros(N, C, H * W)
        routed = routed.scatter_add(2, ctx.saved_tensors[0].flatten(2), wide(grad).flatten(2)).view(ctx.shape)
        if not ctx.channels_last:
            return routed.to(grad.dtype)
        dx = torch.empty_like(routed, memory_format=torch.channels_last)
        blocks = -(-C // (THREADS * PER_THREAD))
        every = torch.arange(C, device=grad.device)
        for block in range(blocks):
            mine = every[every // THREADS % blocks == block]
            slots = every[: len(mine)]
            cache = routed.new_zeros(N, C, W)
            for h in range(H):
                cache[:, slots] += routed[:, mine, h]
                dx[:, mine, h] = cache[:, slots]
                cache[:, mine] = 0
        return dx.to(grad.dtype)


class ModelNew(nn.Module):
    def forward(self, x):
        assert x.dim() == 4
        return Pool.apply(x)
