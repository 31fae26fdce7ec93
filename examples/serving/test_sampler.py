import torch
from random_kernels import sample

import kernvet as kv


def reference(logits, k, temperature):
    best, tokens = logits.topk(k)
    return tokens.gather(1, (best / temperature).softmax(-1).multinomial(1)).squeeze(1)


def test_sampler(kernel=sample):
    torch.manual_seed(0)
    assert kv.using(probes="memory").verify(kernel, reference, torch.randn(256, 32), k=5, temperature=0.7).bias < 0.02
