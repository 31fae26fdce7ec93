"""What the suites share: the reference, the space of valid configs, the inputs and the contracts."""

import torch

import kernvet as kv

LONGEST = 6


def spans(q, lengths, offsets):
    starts = range(0, q.shape[0] * q.shape[1], q.shape[1]) if offsets is None else offsets.tolist()
    return [slice(start, start + length) for start, length in zip(starts, lengths.tolist(), strict=False)]


def reference(q, k, v, sink, lengths, offsets, head_major):
    """q, k and v are [batch, length, heads, d], or with `offsets` [tokens, heads, d]."""
    out, stats = torch.zeros_like(v), q.new_full(q.shape[:-1], -torch.inf, dtype=torch.float32)
    for rows in spans(q, lengths, offsets):
        queries, keys, values = (t.flatten(0, -3)[rows].transpose(0, 1).float() for t in (q, k, v))
        scores = queries @ keys.mT * q.shape[-1] ** -0.5
        logits = scores if sink is None else torch.cat([scores, sink[:, None, None].expand_as(scores[..., :1])], -1)
        lse = logits.logsumexp(-1, keepdim=True)
        out.flatten(0, -3)[rows] = ((scores - lse).exp() @ values).transpose(0, 1)
        stats.flatten(0, -2)[rows] = lse.detach()[..., 0].T
    return out, stats.movedim(-1, 0) if head_major else stats


SPACE = kv.Space(
    backward=kv.Choice([False, True]),
    layout=kv.Choice(["dense", "ragged"]),
    sink=kv.Choice({False: 1, True: 2}),
    stats=kv.Choice({"token_major": 3, "head_major": 1}),
    d_v=kv.Choice([16, 32, 64, 96, 128, 192, 256]),
    dtype=kv.Choice([torch.float32, torch.float16]),
    length=kv.Int(2, LONGEST),
)


def inputs(c):
    """Two sequences of two heads, with NaN wherever neither has a token."""
    lengths = torch.tensor([c.length, 2], dtype=torch.int32)
    padded = [torch.randn(2, LONGEST, 2, d, dtype=c.dtype) for d in (16, 16, c.d_v)]
    if c.layout == "ragged":
        q, k, v, offsets = kv.ragged(*padded, lengths=lengths, slack=2)
    else:
        q, k, v, offsets = *(kv.poisoned(t, lengths=lengths) for t in padded), None
    return q, k, v, torch.randn(2) if c.sink else None, lengths, offsets, c.stats == "head_major"


def tokens(q, k, v, sink, lengths, offsets, head_major):
    """The rows that belong to a sequence, as a mask for anything shaped like q."""
    used = torch.zeros(q.shape[:-2].numel(), dtype=torch.bool)
    for rows in spans(q, lengths, offsets):
        used[rows] = True
    return used.view(*q.shape[:-2], 1, 1)


def statistics(*arguments):
    used, head_major = tokens(*arguments)[..., 0], arguments[-1]
    return used.movedim(-1, 0) if head_major else used


def suite(name, kernel, space):
    in_use = kv.Close(where=tokens)
    return kv.Suite(
        name,
        reference=reference,
        kernel=kernel,
        space=space,
        inputs=inputs,
        outputs=(in_use, kv.Close(where=statistics)),
        gradients={"q": in_use, "k": in_use, "v": in_use},
        backward=lambda c: c.backward,
        cases=12,
    )
