import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, topk):
        super().__init__()
        self.topk = topk

    def forward(self, logits, bias):
        ranked, ids = (torch.sigmoid(logits) + bias).sort(dim=-1, descending=True, stable=True)
        ranked, ids = ranked[:, : self.topk], ids[:, : self.topk]
        weights = ranked - bias[ids]
        return weights / weights.sum(-1, keepdim=True) * 2.5, ids
