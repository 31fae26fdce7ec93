import torch
from serving_kernels import paged_attention

import kernvet as kv


def reference(out, q, k, v, table, lengths):
    for row, length in enumerate(lengths.tolist()):
        keys, values = (cache[table[row]].flatten(0, 1)[:length] for cache in (k, v))
        out[row] = (keys @ q[row] * q.shape[1] ** -0.5).softmax(0) @ values


def test_paged_attention(kernel=paged_attention):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 16), torch.randn(10, 4, 16), torch.randn(10, 4, 16)
    table, lengths = torch.randperm(10)[:6].view(3, 2), torch.tensor([5, 1, 7])
    kv.verify(kernel, reference, kv.Out(torch.empty_like(q)), q, k, v, kv.Index(table), lengths)
