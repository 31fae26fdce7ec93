import torch
from dropout import dropout

import kernvet as kv


def reference(x, p, seed):
    return torch.nn.functional.dropout(x, p)


def test_dropout():
    result = kv.verify(dropout, reference, torch.randn(16, 256, requires_grad=True), 0.25, seed=7)
    assert result.bias < 0.02
