import torch
from torch import nn


def wide(t):
    return t.to(torch.promote_types(t.dtype, torch.float32))


def one_sequence(q, k, v, g, beta):
    state, rows = q.new_zeros(k.shape[-1], v.shape[-1]), []
    for qt, kt, vt, gt, bt in zip(q, k, v, g, beta):
        state = state * gt.exp()
        state = state + kt[:, None] * (bt * (vt - (kt[:, None] * state).sum(0)))
        rows.append((qt[:, None] * state).sum(0))
    return torch.stack(rows)


class Packed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, spans, *args):
        ctx.spans = spans
        ctx.save_for_backward(*args)
        out = torch.zeros_like(args[2])
        for s in spans:
            out[s] = one_sequence(*(wide(t[s]) for t in args))
        return out

    @staticmethod
    def backward(ctx, grad):
        args = ctx.saved_tensors
        grads = [torch.zeros_like(t) for t in args]
        for s in ctx.spans:
            with torch.enable_grad():
                parts = [wide(t[s]).detach().requires_grad_() for t in args]
                found = torch.autograd.grad(one_sequence(*parts), parts, wide(grad[s]))
            for buffer, part in zip(grads, found):
                buffer[s] = part
        return None, *grads


class ModelNew(nn.Module):
    def forward(self, q, k, v, g, beta, offsets):
        cuts = offsets.tolist()
        assert cuts[0] == 0 and cuts == sorted(cuts) and cuts[-1] <= len(q)
        return Packed.apply([slice(a, b) for a, b in zip(cuts, cuts[1:]) if b > a], q, k, v, g, beta)
