import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def adam(param, grad, ms, vs, n, lr, decay, fix1, fix2, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = at < n
    p = tl.load(param + at, live, 0.0)
    g = tl.load(grad + at, live, 0.0)
    m = 0.9 * tl.load(ms + at, live, 0.0) + 0.1 * g
    v = 0.999 * tl.load(vs + at, live, 0.0) + 0.001 * g * g
    update = m / fix1 / (tl.sqrt(v / fix2) + 1e-8)
    if decay > 0:
        update += decay * p
    tl.store(param + at, p - lr * update, live)
    tl.store(ms + at, m, live)
    tl.store(vs + at, v, live)


class ModelNew(nn.Module):
    def __init__(self, lr, weight_decay, step):
        super().__init__()
        self.scalars = float(lr), float(weight_decay), 1 - 0.9**step, 1 - 0.999**step

    def forward(self, param, grad, m, v):
        assert all(t.dtype == torch.float32 and t.shape == param.shape for t in (param, grad, m, v))
        param, m, v = (t.clone(memory_format=torch.contiguous_format) for t in (param, m, v))
        adam[(triton.cdiv(param.numel(), 1024),)](param, grad.contiguous(), m, v, param.numel(), *self.scalars, 1024)
        return param, m, v
