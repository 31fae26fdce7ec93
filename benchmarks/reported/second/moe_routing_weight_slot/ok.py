import torch
import torch.nn.functional as F
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


class ModelNew(nn.Module):
    def forward(self, x, w13, w2, weights, ids):
        assert bool(((ids >= 0) & (ids < len(w13))).all())
        T = len(x)
        out = wide(x).new_zeros(T, w2.shape[1])
        by_slot = ids.T.reshape(-1)
        for e in range(len(w13)):
            rows = (by_slot == e).nonzero()[:, 0]
            if len(rows):
                token = rows % T
                gate, up = (wide(x[token]) @ wide(w13[e]).T).chunk(2, -1)
                y = (F.silu(gate) * up) @ wide(w2[e]).T
                score = weights[token, rows // T]
                out.index_add_(0, token, (y * score[:, None]).to(out.dtype))
        return out.to(x.dtype)
