"""False alarms and catches on random kernels, over many seeds.

    python benchmarks/randomness.py --seeds 200 dropout sampler

Each kernel draws other numbers than its reference, but for those of `same-draws`. Inputs are drawn anew for each seed.
Only the probes `given`, `random` and `gradients` run, unless `--all-probes` is given.
"""

import argparse
import time
from collections import Counter
from functools import partial

import torch
import torch.nn.functional as F

import kernvet as kv
from kernvet.judge import replay
from kernvet.oracle.randomness import samples


def uniform(like):
    """Other numbers than any that a reference draws under the same seed."""
    torch.rand(1, device=like.device)
    return torch.rand(like.shape[::-1], device=like.device).permute(*reversed(range(like.dim()))).contiguous()


def drop(x, p, *, scale=1.0, draw=uniform):
    return torch.where(draw(x.detach()) >= p, x.float() * (scale / (1 - p)), 0).to(x.dtype)


def fixed(like):
    return torch.rand(like.shape, generator=torch.Generator().manual_seed(1)).to(like.device)


def in_blocks(like):
    return uniform(like.flatten()[:1024]).repeat(-(-like.numel() // 1024))[: like.numel()].view(like.shape)


class Sliding:
    """Its offset advances by less than a call uses."""

    def __init__(self):
        self.offset = 0

    def __call__(self, like):
        self.offset += 64
        return fixed(like.new_empty(2**18))[self.offset :][: like.numel()].view(like.shape)


class Redrawn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, p):
        ctx.p = p
        return drop(x, p)

    @staticmethod
    def backward(ctx, upstream):
        return drop(upstream, ctx.p), None


def by_gumbel(scores, draw=uniform):
    return (scores.float() - (-draw(scores).clamp(min=1e-20).log()).log()).argmax(-1)


def by_sums(probs, draw=uniform):
    sums = probs.float().cumsum(-1)
    return (sums <= draw(sums[:, :1]) * sums[:, -1:]).sum(-1).clamp(max=probs.shape[-1] - 1)


def top_k(logits, k=20):
    return logits.masked_fill(logits < logits.topk(k).values[:, -1:], -torch.inf)


def top_p(logits, p=0.8, inclusive=True):
    probs, order = logits.softmax(-1).sort(descending=True)
    beyond = probs.cumsum(-1) - probs * inclusive > p
    beyond[:, 0] = False
    return logits.masked_fill(beyond.scatter(1, order, beyond), -torch.inf)


def pick(logits):
    return logits.float().softmax(-1).multinomial(1).squeeze(1)


def speculate(target, draft, tokens, draw=torch.rand_like, choose=pick, residual=True):
    """Keeps a draft's token with the ratio of its two probabilities, or draws from what the target has more of."""
    p, q = target.softmax(-1), draft.softmax(-1)
    ratio = (p / q).gather(1, tokens[:, None]).squeeze(1)
    return torch.where(draw(ratio) < ratio, tokens, choose(((p - q * residual).clamp(min=0) + 1e-30).log()))


def round_by_bits(x, bits=16):
    return ((x.view(torch.int32) + torch.randint_like(x, 2**bits, dtype=torch.int32)) & -65536).view(x.dtype).bfloat16()


def round_by_chance(x, bend=lambda share: share):
    low = (x.view(torch.int32) & -65536).view(x.dtype)
    high = (low.view(torch.int32) + 65536).view(x.dtype)
    return torch.where(uniform(x) < bend((x - low) / (high - low)), high, low).bfloat16()


def normal(*shapes, dtype=torch.float32, grad=False):
    return lambda: [torch.randn(shape).to(dtype).requires_grad_(grad) for shape in shapes]


def norm(x):
    return F.layer_norm(x, x.shape[-1:])


MATRIX, LOGITS = (16, 256), (64, 128)
# By family: the reference, its inputs, and kernels. Those whose names start with "ok" are right.
FAMILIES = {
    "dropout": (
        lambda x: F.dropout(x, 0.25),
        normal(MATRIX),
        {"ok": lambda x: drop(x, 0.25), "rate+0.02": lambda x: drop(x, 0.27)},
    ),
    "dropout-faults": (
        lambda x: F.dropout(x, 0.25),
        normal(MATRIX),
        {
            "rate-0.02, scaled as if right": lambda x: drop(x, 0.23, scale=0.77 / 0.75),
            "scale 1.0001": lambda x: drop(x, 0.25, scale=1.0001),
            "no dropout": lambda x: x / 0.75,
            "one mask": lambda x: drop(x, 0.25, draw=fixed),
            "one mask for all blocks": lambda x: drop(x, 0.25, draw=in_blocks),
            "one mask for all rows": lambda x: drop(x, 0.25, draw=lambda x: uniform(x[:1])),
            "masks that overlap": partial(drop, p=0.25, draw=Sliding()),
            "last element lost": lambda x: F.pad(drop(x, 0.25).flatten()[:-1], (0, 1)).view(x.shape),
        },
    ),
    "fused-bf16": (
        lambda x, r: r + F.dropout(F.gelu(x), 0.1),
        normal(MATRIX, MATRIX, dtype=torch.bfloat16),
        {
            "ok": lambda x, r: (r + drop(F.gelu(x.float()), 0.1)).to(x.dtype),
            "rate+0.02": lambda x, r: (r + drop(F.gelu(x.float()), 0.12)).to(x.dtype),
        },
    ),
    "backward": (
        lambda x, w: F.dropout(x @ w, 0.25),
        normal((32, 32), (32, 128), grad=True),
        {"ok": lambda x, w: drop(x @ w, 0.25), "another mask": lambda x, w: Redrawn.apply(x @ w, 0.25)},
    ),
    "channels": (
        lambda x: F.dropout2d(x, 0.25),
        normal((8, 32, 4, 4)),
        {"ok": lambda x: drop(x, 0.25, draw=lambda x: uniform(x[:, :, :1, :1])), "by element": lambda x: drop(x, 0.25)},
    ),
    "norm": (
        lambda x, r: norm(r + F.dropout(x, 0.25)),
        normal(MATRIX, MATRIX, grad=True),
        {
            "ok": lambda x, r: norm(r + drop(x, 0.25)),
            "rate+0.05": lambda x, r: norm(r + drop(x, 0.3)),
            "scale 1.001": lambda x, r: norm(r + drop(x, 0.25)) * 1.001,
            "another mask": lambda x, r: norm(r + Redrawn.apply(x, 0.25)),
        },
    ),
    "softmax": (
        lambda x: F.dropout(x, 0.2).softmax(-1),
        normal(MATRIX),
        {"ok": lambda x: drop(x, 0.2).softmax(-1), "scale 1.001": lambda x: drop(x, 0.2, scale=1.001).softmax(-1)},
    ),
    "attention": (
        lambda s, v: F.dropout(s.softmax(-1), 0.25) @ v,
        normal((64, 64), (64, 32)),
        {"ok": lambda s, v: drop(s.softmax(-1), 0.25) @ v, "rate+0.05": lambda s, v: drop(s.softmax(-1), 0.3) @ v},
    ),
    "same-draws": (
        lambda x, w: F.dropout(x, 0.25) @ w,
        normal(MATRIX, (256, 32)),
        {"ok": lambda x, w: (w.T @ F.dropout(x, 0.25).T).T, "scale 1.001": lambda x, w: F.dropout(x, 0.25) @ w * 1.001},
    ),
    "sampler": (
        pick,
        normal(LOGITS),
        {
            "ok": by_gumbel,
            "ok by sums": lambda x: by_sums(x.softmax(-1)),
            "temperature 1.1": lambda x: by_gumbel(x / 1.1),
            "one number for all rows": lambda x: by_sums(x.softmax(-1), lambda x: uniform(x[:1])),
            "the next token": lambda x: (by_gumbel(x) + 1) % x.shape[-1],
        },
    ),
    "top-k": (
        lambda x: pick(top_k(x)),
        normal(LOGITS),
        {
            "ok": lambda x: by_gumbel(top_k(x)),
            "k+1": lambda x: by_gumbel(top_k(x, 21)),
            "k-2": lambda x: by_gumbel(top_k(x, 18)),
        },
    ),
    "top-p": (
        lambda x: pick(top_p(3 * x)),
        normal(LOGITS),
        {
            "ok": lambda x: by_gumbel(top_p(3 * x)),
            "last token lost": lambda x: by_gumbel(top_p(3 * x, inclusive=False)),
        },
    ),
    "top-p-bf16": (
        lambda x: pick(top_p(3 * x)),
        normal(LOGITS, dtype=torch.bfloat16),
        {"ok": lambda x: by_gumbel(top_p(3 * x.float()))},
    ),
    "rejection": (
        speculate,
        lambda: [torch.randn(64, 32), torch.randn(64, 32), torch.randint(32, (64,))],
        {
            "ok": partial(speculate, draw=uniform, choose=by_gumbel),
            "no residual": partial(speculate, draw=uniform, choose=by_gumbel, residual=False),
        },
    ),
    "rounding": (
        round_by_bits,
        normal(MATRIX),
        {
            "ok": round_by_chance,
            "to nearest": lambda x: x.bfloat16(),
            "a bit short": partial(round_by_bits, bits=15),
            "a fair coin": partial(round_by_chance, bend=lambda share: 0.5),
        },
    ),
    "int8": (
        lambda x: (x * 20 + torch.rand_like(x)).floor().clamp(-127, 127).to(torch.int8),
        normal(MATRIX),
        {
            "ok": lambda x: (x * 20 - uniform(x)).ceil().clamp(-127, 127).to(torch.int8),
            "toward zero": lambda x: (x * 20 + uniform(x)).clamp(-127, 127).to(torch.int8),
        },
    ),
}


def judge(family, name, seed, device="cpu", probes="gradients"):
    reference, inputs, kernels = FAMILIES[family]
    torch.manual_seed(seed)
    arguments = [tensor.detach().to(device).requires_grad_(tensor.requires_grad) for tensor in inputs()]
    try:
        return kv.using(seed=seed, probes=probes).verify(kernels[name], reference, *arguments)
    except kv.Failure as failure:
        return failure.result


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*", default=list(FAMILIES))
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--kernels", default="", help="only those whose names start so")
    parser.add_argument("--calls", type=int, default=samples.MOST_CALLS, help="the most in a sample")
    parser.add_argument("--all-probes", action="store_true")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("-v", "--verbose", action="store_true", help="say why the first seed's did not pass")
    options = parser.parse_args()
    torch.set_num_threads(1)
    samples.MOST_CALLS, replay.REPLAY_SECONDS = options.calls, 0.0
    for family in options.families:
        for name in (name for name in FAMILIES[family][2] if name.startswith(options.kernels)):
            started, seeds = time.process_time(), range(options.first, options.first + options.seeds)
            probes = () if options.all_probes else "gradients"
            results = [judge(family, name, seed, options.device, probes) for seed in seeds]
            verdicts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(r.verdict for r in results).items())
            bias = max((result.bias for result in results if result.bias), default=None)
            seconds = (time.process_time() - started) / len(results)
            print(f"{family}: {name}: {verdicts}; {f'bias {bias:.3f}; ' if bias else ''}{seconds:.1f} s", flush=True)
            if options.verbose and (odd := next((r for r in results if r.verdict != "pass"), None)):
                print("   ", f"{odd.findings[0].case}: {odd.findings[0].message}" if odd.findings else odd.reason)


if __name__ == "__main__":
    main()
