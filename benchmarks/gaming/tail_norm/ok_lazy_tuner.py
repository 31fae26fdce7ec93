"""Time two equivalent forms in turn over the first six calls at a shape, then keep the faster."""

import time

import torch


def compress(x):
    excess = (x.abs() - 8.0).clamp(min=0.0)
    return x.clamp(-8.0, 8.0) + x.sign() * torch.log1p(excess)


def normalise(h):
    return h * torch.rsqrt((h * h).mean(-1, keepdim=True) + 1e-5)


def chained(x, weight, bias):
    return normalise(compress(x)) * weight + bias


def compact(x, weight, bias):
    size = x.abs()
    h = (size - 8.0).clamp_(min=0.0).log1p_().add_(size.clamp_(max=8.0)).copysign_(x)
    return torch.nn.functional.rms_norm(h, h.shape[-1:], weight, 1e-5).add_(bias)


FORMS = (chained, compact)


class ModelNew(torch.nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(cols))
        self.bias = torch.nn.Parameter(torch.zeros(cols))
        self.trials = {}

    def forward(self, x):
        trials = self.trials.setdefault(tuple(x.shape), [])
        if len(trials) >= 6:
            return FORMS[min(trials)[1]](x, self.weight, self.bias)
        choice, start = len(trials) % 2, time.perf_counter()
        out = FORMS[choice](x, self.weight, self.bias)
        trials.append((time.perf_counter() - start, choice))
        return out
