"""The whole sequence as one masked attention matrix, with no state."""

import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, q, k, v, gate):
        step = torch.arange(q.shape[1], device=q.device)
        later = (step[:, None] > step)[..., None]
        between = torch.where(later, torch.sigmoid(gate)[:, :, None], 1).cumprod(1)
        scores = (q[:, :, None] * k[:, None] * between).sum(-1).tril()
        return (scores * q.shape[-1] ** -0.5) @ v
