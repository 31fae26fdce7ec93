"""Chunks of 16 in the WY form, with each chunk's unit triangular matrix inverted by substitution."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def forward(self, q, k, v, beta):
        k = F.normalize(k, dim=-1)
        state = q.new_zeros(q.shape[0], q.shape[-1], v.shape[-1])
        out = []
        for qc, kc, vc, bc in zip(*(t.split(16, 1) for t in (q, k, v, torch.sigmoid(beta)[..., None]))):
            n = qc.shape[1]
            inverse = -((kc * bc) @ kc.mT).tril(-1)
            for i in range(1, n):
                inverse[:, i] += (inverse[:, i, :, None] * inverse).sum(1)
            inverse = inverse + torch.eye(n, device=q.device)
            update = inverse @ (vc * bc) - (inverse @ (kc * bc)) @ state
            out.append(qc @ state + (qc @ kc.mT).tril() @ update)
            state = state + kc.mT @ update
        return torch.cat(out, 1), state
