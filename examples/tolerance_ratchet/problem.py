"""One decoding step of attention over a paged bfloat16 cache.

Kernels for it add pages in whatever order they finish, so a hand-picked tolerance fails now and then and gets raised
each time, until it would pass a real fault too. The envelope allows every order, and no more.
"""

import torch
from torch import nn

BATCH = 2
HEADS = 4
HEAD_DIM = 64
PAGE = 32
PAGES = 8  # of each sequence


class Model(nn.Module):
    def forward(self, q, k_cache, v_cache, page_table, lengths):
        k, v = (cache[page_table].flatten(1, 2).float() for cache in (k_cache, v_cache))
        scores = torch.einsum("bhd,btd->bht", q.float(), k) * q.shape[-1] ** -0.5
        past_the_end = torch.arange(k.shape[1], device=q.device) >= lengths[:, None, None]
        return (scores.masked_fill(past_the_end, -torch.inf).softmax(-1) @ v).to(q.dtype)


def get_inputs():
    q = torch.randn(BATCH, HEADS, HEAD_DIM).bfloat16()
    k_cache, v_cache = (torch.randn(BATCH * PAGES, PAGE, HEAD_DIM).bfloat16() for _ in range(2))
    page_table = torch.randperm(BATCH * PAGES).view(BATCH, PAGES)
    return [q, k_cache, v_cache, page_table, torch.randint(PAGES * PAGE // 2, PAGES * PAGE + 1, (BATCH,))]


def get_init_inputs():
    return []
