import torch.nn.functional as F
from torch import nn

LANES = 128


class ModelNew(nn.Module):
    def __init__(self, topk):
        super().__init__()
        self.topk = topk

    def forward(self, scores):
        E = scores.shape[1]
        assert self.topk <= E
        tile = F.pad(scores, (0, -E % LANES))
        ids = tile.argsort(dim=-1, descending=True, stable=True)[:, : self.topk]
        return tile.gather(1, ids), ids
