"""The causal mask is multiplied in after the exponential, so closed gates give infinity times zero."""

import torch
import torch.nn as nn
import torch.nn.functional as F


def dot(a, b):
    return a.bfloat16().float() @ b.bfloat16().float()


class ModelNew(nn.Module):
    def forward(self, q, k, v, gate):
        state = q.new_zeros(q.shape[0], q.shape[-1], v.shape[-1], dtype=torch.float32)
        out = []
        for qc, kc, vc, gc in zip(*(t.split(16, 1) for t in (q, k, v, F.logsigmoid(gate.float())))):
            total = gc.cumsum(1)[..., None]
            between = (total - total.mT).exp() * total.new_ones(gc.shape[1], gc.shape[1]).tril()
            out.append(dot(dot(qc, kc.mT) * between, vc) + total.exp() * dot(qc, state))
            state = total[:, -1:].exp() * state + dot((kc * between[:, -1, :, None]).mT, vc)
        return (torch.cat(out, 1) * q.shape[-1] ** -0.5).to(q.dtype)
