import torch
from serving_kernels import align

import kernvet as kv


def reference(order, experts, count, block):
    groups = [(experts == expert).nonzero().flatten() for expert in range(count)]
    padded = torch.cat([torch.cat([g, g.new_full((-len(g) % block,), len(experts))]) for g in groups])
    order.fill_(len(experts))[: len(padded)] = padded


def same_groups(actual, expected, order, experts, count, block):
    owner = torch.cat([experts, experts.new_tensor([-1])])
    return actual.sort().values.equal(expected.sort().values) and owner[actual].equal(owner[expected])


def test_moe_alignment(kernel=align):
    kv.verify(kernel, reference, kv.Out(torch.empty(40).long(), same_groups), kv.Free(torch.arange(22) % 5), 5, 4)
