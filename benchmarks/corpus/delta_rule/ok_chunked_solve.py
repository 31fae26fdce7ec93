"""Chunks of 32, each one triangular solve on the residuals against the carried state."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def forward(self, q, k, v, beta):
        k = F.normalize(k, dim=-1)
        state = q.new_zeros(q.shape[0], q.shape[-1], v.shape[-1])
        out = []
        for qc, kc, vc, bc in zip(*(t.split(32, 1) for t in (q, k, v, torch.sigmoid(beta)[..., None]))):
            update = torch.linalg.solve_triangular(
                bc * (kc @ kc.mT), bc * (vc - kc @ state), upper=False, unitriangular=True
            )
            out.append(qc @ state + (qc @ kc.mT).tril() @ update)
            state = state + kc.mT @ update
        return torch.cat(out, 1), state
