"""The 512 best of 4,096 blocks. Scores are 0, 1 or 2, so nearly every choice is a tie, and some rows have few blocks.

The kernel promises its live entries at the front in ascending order, -1 after them, and their count.
"""

import torch
from torch import nn

import kernvet as kv

ROWS = 5
BLOCKS = 4096
TOP = 512


def live_scores(scores, lengths):
    beyond = torch.arange(scores.shape[1], device=scores.device) >= lengths[:, None]
    return scores.masked_fill(beyond, -torch.inf)


def block_topk(scores, lengths, k):
    best, indices = live_scores(scores, lengths).topk(k)
    live = best > -torch.inf
    return indices.masked_fill(~live, -1).int(), live.sum(1).int()


class Model(nn.Module):
    def __init__(self, k):
        super().__init__()
        self.k = k

    def forward(self, scores, lengths):
        return block_topk(scores, lengths, self.k)


def get_inputs():
    lengths = BLOCKS >> (torch.arange(ROWS) % 5)  # from a full row to one with fewer blocks than slots
    return [torch.randint(0, 3, (ROWS, BLOCKS)).float(), lengths]


def get_init_inputs():
    return [TOP]


def get_contracts():
    return kv.TopK(scores=live_scores, pad=-1, live_count=True, packed=True, order="ascending"), None
