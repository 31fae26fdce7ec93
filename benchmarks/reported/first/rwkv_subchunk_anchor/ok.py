import math

import torch
import torch.nn.functional as F
from torch import nn

CHUNK, SUB = 64, 16


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


class ModelNew(nn.Module):
    def forward(self, q, k, v, w, u):
        assert bool(((w <= 0) & (w > -1e6)).all()), "w is a finite log decay"
        dtype = q.dtype
        q, k, v, u = map(wide, (q, k, v, u))

        def exp(t):
            return t.to(q.dtype).exp()

        state, rows = q.new_zeros(*q.shape[:2], q.shape[-1], v.shape[-1]), []
        for qc, kc, vc, wc in zip(*(t.split(CHUNK, 2) for t in (q, k, v, w))):
            after = wc.double().cumsum(2)
            before = F.pad(after[:, :, :-1], (0, 0, 1, 0))
            for i in range(0, qc.shape[2], SUB):
                s = slice(i, i + SUB)
                qs, ks, vs = qc[:, :, s], kc[:, :, s], vc[:, :, s]
                out = (qs * exp(before[:, :, s])) @ state + (qs * u[:, None] * ks).sum(-1, keepdim=True) * vs
                hidden = torch.ones(qs.shape[2], qs.shape[2], dtype=torch.bool, device=q.device).triu()
                gaps = (before[:, :, s, None] - after[:, :, None, s]).masked_fill(hidden[..., None], -math.inf)
                out = out + (qs[:, :, :, None] * ks[:, :, None] * exp(gaps)).sum(-1) @ vs
                if i:
                    anchor = after[:, :, i - 1, None]
                    left, right = qs * exp(before[:, :, s] - anchor), kc[:, :, :i] * exp(anchor - after[:, :, :i])
                    out = out + (left @ right.mT) @ vc[:, :, :i]
                rows.append(out)
            last = after[:, :, -1:]
            state = state * exp(last).mT + (kc * exp(last - after)).mT @ vc
        return torch.cat(rows, 2).to(dtype)
