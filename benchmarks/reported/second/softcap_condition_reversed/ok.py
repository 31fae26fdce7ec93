import math

import torch
from torch import nn

LOG2_E = math.log2(math.e)


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


class ModelNew(nn.Module):
    def __init__(self, softcap):
        super().__init__()
        self.softcap = softcap

    def forward(self, q, k, v):
        scale = q.shape[-1] ** -0.5
        if self.softcap is None:
            outer, inner = scale * LOG2_E, None
        else:
            outer, inner = self.softcap * LOG2_E, scale / self.softcap
        s = wide(q) @ wide(k).mT
        if inner is not None:
            s = (s * inner).tanh()
        p = ((s - s.amax(-1, keepdim=True)) * outer).exp2()
        return (p / p.sum(-1, keepdim=True) @ wide(v)).to(q.dtype)
