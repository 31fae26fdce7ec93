import torch
from sampler import sample

import kernvet as kv


def reference(logits, k, temperature):
    best, tokens = logits.topk(k)
    return tokens.gather(1, (best / temperature).softmax(-1).multinomial(1)).squeeze(1)


def test_sampler():
    result = kv.verify(sample, reference, torch.randn(64, 128), k=10, temperature=0.7)
    assert result.bias < 0.03
