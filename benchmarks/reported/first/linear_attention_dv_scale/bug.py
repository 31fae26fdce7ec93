import torch
from torch import nn

CHUNK = 16


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


def spans(length):
    return [slice(i, i + CHUNK) for i in range(0, length, CHUNK)]


class Chunked(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, scale):
        ctx.save_for_backward(q, k, v)
        ctx.scale = scale
        out = torch.empty_like(v)
        state = q.new_zeros(*q.shape[:-2], q.shape[-1], v.shape[-1])
        for s in spans(q.shape[-2]):
            qs, ks, vs = q[..., s, :] * scale, k[..., s, :], v[..., s, :]
            out[..., s, :] = (qs @ ks.mT).tril() @ vs + qs @ state
            state = state + ks.mT @ vs
        return out

    @staticmethod
    def backward(ctx, do):
        q, k, v = ctx.saved_tensors
        scale = ctx.scale
        dq, dk, dv = map(torch.empty_like, (q, k, v))
        state = q.new_zeros(*q.shape[:-2], q.shape[-1], v.shape[-1])
        dstate = torch.zeros_like(state)
        for s in spans(q.shape[-2]):
            ks, vs, gs = k[..., s, :], v[..., s, :], do[..., s, :]
            dq[..., s, :] = ((gs @ vs.mT).tril() @ ks + gs @ state.mT) * scale
            state = state + ks.mT @ vs
        for s in reversed(spans(q.shape[-2])):
            qs, ks, vs, gs = q[..., s, :], k[..., s, :], v[..., s, :], do[..., s, :]
            dk[..., s, :] = ((vs @ gs.mT).triu() @ qs + vs @ dstate.mT) * scale
            dv[..., s, :] = (ks @ qs.mT * scale).triu() @ gs + ks @ dstate
            dstate = dstate + qs.mT @ gs
        return dq, dk, dv, None


class ModelNew(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def forward(self, q, k, v):
        assert q.shape == k.shape and q.shape[:-1] == v.shape[:-1]
        return Chunked.apply(wide(q), wide(k), wide(v), self.scale).to(q.dtype)
