import torch
from torch import nn

CHUNK = 32


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


def by_token(q, k, v, decay, beta, state):
    rows = []
    for qt, kt, vt, dt, bt in zip(*(t.split(1, 1) for t in (q, k, v, decay, beta))):
        state = state * dt.mT
        state = state + kt.mT @ (bt * (vt - kt @ state))
        rows.append(qt @ state)
    return torch.cat(rows, 1), state


def by_chunk(q, k, v, decay, beta, state):
    rows = []
    for qc, kc, vc, dc, bc in zip(*(t.split(CHUNK, 1) for t in (q, k, v, decay, beta))):
        total = dc.double().log().cumsum(1)
        down, up = total.exp().to(q.dtype), (-total).exp().to(q.dtype)
        a = (bc * ((kc * down) @ (kc * up).mT)).tril(-1)
        u = torch.linalg.solve_triangular(a, bc * (vc - (kc * down) @ state), upper=False, unitriangular=True)
        rows.append((qc * down) @ state + ((qc * down) @ (kc * up).mT).tril() @ u)
        state = down[:, -1:].mT * state + (kc * (up * down[:, -1:])).mT @ u
    return torch.cat(rows, 1), state


def chunkable(decay):
    return bool((decay > 0).all()) and all(bool((d.log().abs().sum(1) < 30).all()) for d in decay.split(CHUNK, 1))


class ModelNew(nn.Module):
    def forward(self, q, k, v, decay, beta):
        args = [wide(t) for t in (q, k, v, decay, beta[..., None])]
        state = args[0].new_zeros(len(q), k.shape[-1], v.shape[-1])
        with torch.autocast(q.device.type, enabled=False):
            out, state = (by_chunk if chunkable(args[3]) else by_token)(*args, state)
        return out.to(q.dtype), state.to(q.dtype)
