"""fla-core's linear attentions, chunked and recurrent. Tensors are [batch, length, heads, d]."""

import torch
import torch.nn.functional as F
from fla import ops

import kernvet as kv

SHAPES = {
    "dtype": kv.Choice([torch.float32, torch.bfloat16]),
    "d": kv.Choice([(16, 16), (24, 40)]),  # of keys and of values
    "carried": kv.Choice([False, True]),
}
HEADS = 2


def tokens(c, *features):
    return torch.randn(1, c.length, HEADS, *features)


def decay(c, *features):
    return F.logsigmoid(tokens(c, *features) + 3)


def step(c):
    return tokens(c).sigmoid().to(c.dtype)


def inputs(c, **further):
    q, k, v = tokens(c, c.d[0]), F.normalize(tokens(c, c.d[0]), dim=-1), tokens(c, c.d[1])
    state = {"initial_state": torch.randn(1, HEADS, *c.d) if c.carried else None, "output_final_state": True}
    return {"q": q.to(c.dtype), "k": k.to(c.dtype), "v": v.to(c.dtype), **state, **further}


def decayed_attention(q, k, v, g, initial_state, output_final_state):
    """A key fades by exp(g) at each later token, as a whole or feature by feature."""
    queries, keys, values, logs = (x.float().view(*q.shape[:3], -1).transpose(1, 2) for x in (q, k, v, g))
    queries, age = queries * q.shape[-1] ** -0.5, logs.cumsum(2)
    out = ((queries * age.exp()) @ (keys * (-age).exp()).mT).tril() @ values
    state = (keys * (age[:, :, -1:] - age).exp()).mT @ values
    if initial_state is not None:
        out = out + (queries * age.exp()) @ initial_state
        state = state + age[:, :, -1:].exp().mT * initial_state
    return out.transpose(1, 2).to(v.dtype), state


def delta_rule(q, k, v, beta, initial_state, g=None, **options):
    """Each token moves what the state holds for its key toward its value, by the share `beta`."""
    state, out = torch.zeros(1, HEADS, k.shape[-1], v.shape[-1]) if initial_state is None else initial_state, []
    for t, (query, key, value) in enumerate(zip(*(x.float().unsqueeze(3).unbind(1) for x in (q, k, v)), strict=True)):
        state = state if g is None else state * g[:, t, :, None, None].exp()
        state = state + key.mT @ (beta[:, t, :, None, None] * (value - key @ state))
        out.append(query @ state)
    return (torch.cat(out, 2).transpose(1, 2) * q.shape[-1] ** -0.5).to(v.dtype), state


def suite(kernel, reference, draw, *, longest):
    return kv.Suite(
        f"fla_{kernel.__name__}",
        reference=reference,
        kernel=kernel,
        space=kv.Space(**SHAPES, length=kv.Choice([1, longest])),
        inputs=draw,
        backward=True,
        precision="tf32" if kernel.__name__.startswith("chunk") else None,  # what tl.dot makes of float32
        cases=8,
    )


# The longest sequences of the chunked kernels end just inside a second chunk.
SUITES = [
    suite(ops.chunk_simple_gla, decayed_attention, lambda c: inputs(c, g=decay(c)), longest=70),
    suite(ops.chunk_gla, decayed_attention, lambda c: inputs(c, g=decay(c, c.d[0])), longest=70),
    suite(ops.fused_recurrent_simple_gla, decayed_attention, lambda c: inputs(c, g=decay(c)), longest=9),
    suite(ops.fused_recurrent_delta_rule, delta_rule, lambda c: inputs(c, beta=step(c)), longest=9),
    suite(
        ops.chunk_gated_delta_rule, delta_rule, lambda c: inputs(c, beta=step(c), g=decay(c), chunk_size=16), longest=19
    ),
]
