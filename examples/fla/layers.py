"""fla-core's norms and scans. Each reference takes its kernel's arguments."""

import torch
import torch.nn.functional as F
from fla.modules.norm.fused_norm_gate import rms_norm_gated
from fla.modules.norm.l2norm import l2norm
from fla.ops import fused_recurrent_hgrn
from fla.ops.utils import chunk_local_cumsum

import kernvet as kv

SEQUENCES = {"dtype": kv.Choice([torch.float32, torch.bfloat16]), "length": kv.Int(1, 20), "d": kv.Int(2, 150)}


def tokens(c):
    return torch.randn(2, c.length, c.d, dtype=c.dtype)


def normalised(x, total):
    return x.float() * (total(x.float().square(), -1, keepdim=True) + 1e-6).rsqrt()


l2 = kv.Suite(
    "fla_l2norm",
    reference=lambda x: normalised(x, torch.sum).to(x.dtype),
    kernel=l2norm,
    space=kv.Space(**SEQUENCES),
    inputs=tokens,
    backward=True,
)


def gated_norm(x, gate, weight, bias, activation):
    opened = F.silu if activation == "swish" else torch.sigmoid
    return (normalised(x, torch.mean) * weight * opened(gate.float())).to(x.dtype)


gated = kv.Suite(
    "fla_rms_norm_gated",
    reference=gated_norm,
    kernel=rms_norm_gated,
    space=kv.Space(**SEQUENCES, activation=kv.Choice(["swish", "sigmoid"])),
    inputs=lambda c: (tokens(c), tokens(c), torch.randn(c.d, dtype=c.dtype), None, c.activation),
    backward=True,
)


def decaying_sum(x, g):
    states = [x[:, 0].float()]
    for t in range(1, x.shape[1]):
        states.append(g[:, t].float().exp() * states[-1] + x[:, t])
    return torch.stack(states, 1).to(x.dtype), None


hgrn = kv.Suite(
    "fla_fused_recurrent_hgrn",
    reference=decaying_sum,
    kernel=fused_recurrent_hgrn,
    space=kv.Space(**SEQUENCES),
    inputs=lambda c: (tokens(c), F.logsigmoid(tokens(c))),
    backward=True,
)


def sums_within_chunks(x, chunk, reverse):
    parts = x.float().split(chunk, 1)
    return torch.cat([part.flip(1).cumsum(1).flip(1) if reverse else part.cumsum(1) for part in parts], 1)


cumsum = kv.Suite(  # it has no backward of its own: the attentions call it in reverse for theirs
    "fla_chunk_local_cumsum",
    reference=sums_within_chunks,
    kernel=chunk_local_cumsum,
    space=kv.Space(**SEQUENCES, reverse=kv.Choice([False, True])),
    inputs=lambda c: (tokens(c)[:, :, None], 16, c.reverse),
)
