import torch
from serving_kernels import write_cache

import kernvet as kv


def reference(cache, slots, rows):
    cache[slots[slots >= 0]] = rows[slots >= 0]


def test_cache_write(kernel=write_cache):
    torch.manual_seed(0)
    cache, slots, rows = torch.randn(32, 24), torch.randperm(32)[:6], torch.randn(6, 24)
    kv.verify(kernel, reference, kv.InOut(kv.Contiguous(cache)), kv.Index(slots, pad=-1), kv.Contiguous(rows))
