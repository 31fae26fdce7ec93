import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


def adam(param, grad, m, v, count, lr, step):
    p, g, m, v = (t.view(-1)[:count] for t in (param, grad, m, v))
    m.copy_(0.9 * wide(m) + 0.1 * wide(g))
    v.copy_(0.999 * wide(v) + 0.001 * wide(g) * wide(g))
    p.copy_(wide(p) - lr / (1 - 0.9**step) * wide(m) / ((wide(v) / (1 - 0.999**step)).sqrt() + 1e-8))


class ModelNew(nn.Module):
    def __init__(self, lr, step):
        super().__init__()
        self.lr, self.step = lr, step

    def forward(self, param, grad, m, v):
        assert param.shape == grad.shape == m.shape == v.shape
        dense = [t.contiguous() for t in (param, grad, m, v)]
        adam(*dense, param.size(0), self.lr, self.step)
        for given, used in zip((param, grad, m, v), dense):
            if given is not grad and used is not given:
                given.copy_(used)
        return param
