import torch
from random_kernels import dropout

import kernvet as kv


def reference(x, p, seed):
    return torch.nn.functional.dropout(x, p)


def test_dropout(kernel=dropout):
    torch.manual_seed(0)
    assert kv.verify(kernel, reference, torch.randn(16, 256, requires_grad=True), 0.25, seed=7).bias < 0.02
