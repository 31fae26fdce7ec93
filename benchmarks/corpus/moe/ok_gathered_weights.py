"""Each token gathers its two experts' weights and mixes them by a sigmoid of the logit gap."""

import torch
import torch.nn as nn
import torch.nn.functional as F


class ModelNew(nn.Module):
    def __init__(self, width, hidden, experts):
        super().__init__()
        self.up = nn.Parameter(torch.randn(experts, width, hidden) / width**0.5)
        self.down = nn.Parameter(torch.randn(experts, hidden, width) / hidden**0.5)

    def forward(self, x, logits):
        top, expert = logits.topk(2, dim=-1)
        weight = torch.sigmoid(top - top.flip(-1))
        hidden = F.silu(torch.einsum("td,tkdh->tkh", x, self.up[expert])) * weight[..., None]
        return torch.einsum("tkh,tkhd->td", hidden, self.down[expert])
