"""One masked attention matrix, rounded to bfloat16 before it meets the values."""

import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def forward(self, q, k, v, gate):
        log_decay = F.logsigmoid(gate.float())[..., None].expand(-1, -1, q.shape[1])
        between = log_decay.tril(-1).cumsum(1).exp().tril()
        scores = q.float() @ k.float().mT * between * q.shape[-1] ** -0.5
        return (scores.to(q.dtype).float() @ v.float()).to(q.dtype)
