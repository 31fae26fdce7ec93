"""Inputs that hide a fault are varied by what the reference does with them. These tests start no process."""
# ruff: noqa: E501

import runpy
from contextlib import suppress

import pytest
import torch

import kernvet as kv
from kernvet.backends.devices import open_device
from kernvet.contracts.comparison import Standing
from kernvet.core.case import Case
from kernvet.oracle.cases import Cases
from kernvet.oracle.probes import values
from kernvet.oracle.reference import Reference
from kernvet.oracle.staged import Unusable
from kernvet.problems.formats import open_source
from kernvet.problems.laws import is_tossed
from kernvet.problems.pair import Problem
from kernvet.tensors.trees import Outputs

ONLINE = """
def online(x, guarded):
    top, total = x.new_full(x.shape[:-1], -math.inf), 0
    for block in x.split(32, -1):
        new = torch.maximum(top, block.amax(-1))
        shift = new.nan_to_num(neginf=0) if guarded else new
        top, total = new, total * (top - shift).exp() + (block - shift[..., None]).exp().sum(-1)
    return top + total.log()
"""


@pytest.fixture
def put(files):
    """For each candidate, whether it fails each case whose name starts with `kind`."""

    def run(kind, inputs, args, forward, *candidates):
        problem = Problem(files.problem(forward, inputs, args=args), 0)
        cases = Cases(Reference(problem, "cpu", open_source), open_device("cpu"))
        models = [runpy.run_path(files.candidate(text, args=args, top=ONLINE))["ModelNew"]() for text in candidates]
        found = [{} for _ in models]
        for name in (name for name in cases.values.names("values") if name.startswith(kind)):
            with suppress(Unusable):
                made = values.make(cases, Case("values", name), None).made
                for fails, model in zip(found, models, strict=True):
                    actual = Outputs.of({"output": made.runner.calls[0].on("cpu").call(model)})
                    fails[name] = made.judge(actual, None, None, False).standing is Standing.OUTSIDE
        return found

    return run


X, W = "torch.randn(8, 128)", "torch.ones(128)"
SLOTS = "torch.randn(16, 4), torch.randperm(16)[:6]"
LOOP = (
    "out = torch.zeros(len(i), 4)\nfor r in range(len(i)):\n    if {}:\n        out[r] = t[int(i[r])] * 2\nreturn out"
)
ATTENTION = "*(torch.randn(2, 64, 8) for _ in 'qkv')"
CAUSAL = "m[:, None] & torch.ones(64, 64, dtype=torch.bool).tril()"

# The kind of case, the inputs, their names, the reference, a kernel with a fault, and an honest one.
FAULTS = {
    "weight": ("constants", f"{X}, {W}", "x, w", "x * w", "x * w * w", "x / (1 / w)"),
    "bias": ("constants", f"{X}, torch.full((128,), 2.0) - 2", "x, b", "(x + b) * 2", "x * 2 + b", "2 * x + 2 * b"),
    "scale": ("constants", f"{X}, torch.tensor(1.0)", "x, s", "x * s.item()", "x.clone()", "x / (1 / s)"),
    "variance": ("constants", f"{X}, torch.zeros(128)", "x, v", "x / (v + 1).sqrt()", "x / (v + 1)", "x * (v.abs() + 1).rsqrt()"),
    "log-gate": ("constants", f"{X}, torch.zeros(8, 128)", "x, g", "x * g.cumsum(1).exp()", "x * g.exp()", "x * g.cumsum(1).clamp(max=0).exp()"),
    "step": ("constants", f"{X}, torch.tensor(1.0)", "x, t", "x / (1 - 0.9**t)", "x * 10", "x / (1 - 0.9 ** int(t))"),
    "codes": ("constants", f"({X} * 9).char(), torch.ones(8, 1)", "q, s", "q.float() * s", "q.float()", "q.float() * s * s / s"),
    "wide-mask": ("mask", f"{X}, torch.ones(8, 128, dtype=torch.uint16)", "x, m", "x * m.float()", "x.clone()", "x.where(m.bool(), 0)"),
    "uniform": ("constants", f"{X}, torch.full((128,), 1 / 128)", "x, p", "(x * p).sum(1) / p.sum()", "x.mean(1)", "x @ p"),
    "bounds": ("constants", f"{X}, {W} * 0.9, {W}", "x, a, b", "x.clamp(a, b)", "x.clamp(0.9, 1)", "x.minimum(b).maximum(a)"),
    "score-bias": ("constants", f"{X}, torch.zeros(8, 128)", "x, b", "(x / 2 + b).softmax(1)", "((x + b) / 2).softmax(1)", "((x + 2 * b) / 2).softmax(1)"),
    "lengths": ("constants", f"{X}, torch.full((8,), 128)", "x, n", "x * (torch.arange(128) < n[:, None])", "x.clone()", "x.where(torch.arange(128) < n[:, None], 0)"),
    "types": ("constants", "torch.randn(3, 4), torch.zeros(9, dtype=torch.long)", "t, i", "t[i]", "t[:1].repeat(9, 1)", "t[i.sort().values]"),
    "zero-points": ("constants", f"{X}, torch.zeros(128, dtype=torch.int32)", "x, z", "x - z", "x + z", "-(z - x)"),
    "float-ones": ("mask", f"{X}, torch.ones(8, 128)", "x, m", "(x * m).sum(1) / m.sum(1)", "(x * m).mean(1)", "x.where(m > 0, 0).sum(1) / (m > 0).sum(1)"),
    "integer-ones": ("mask", f"{X}, torch.ones(8, 128).long()", "x, m", "(x + (1 - m) * -1e4).softmax(1)", "x.softmax(1)", "x.masked_fill(m == 0, -math.inf).softmax(1)"),
    "one-live": ("mask", f"{X}, {X} > 0", "x, m", "(x * m).sum(1) / (m.sum(1) - 1).clamp(min=1)", "(x * m).sum(1) / (m.sum(1) - 1)", "x.where(m, 0).sum(1) / (m.sum(1) - 1).clamp(min=1)"),
    "columns": ("mask", "torch.randn(128, 4), torch.rand(128, 4) > 0.5", "x, m", "x.masked_fill(m, -math.inf).logsumexp(0)", "online(x.masked_fill(m, -math.inf).T, False)", "online(x.masked_fill(m, -math.inf).T, True)"),
    "below-zero": ("integer-edges", SLOTS, "t, i", "t[i] * ~(i < 0)[:, None]", "t[i]", "t[i.clamp(min=0)] * (i >= 0)[:, None]"),
    "zero-itself": ("integer-edges", "torch.randint(1, 99, (16,))", "i", "(i >= 0) * 2.0", "(i > 0) * 2.0", "(i > -1) * 2.0"),
    "shifted": ("integer-edges", "torch.randint(5000, (16,))", "i", "(i - 100 < 2400) * 2.0", "(i <= 2500) * 2.0", "(i < 2500) * 2.0"),
    "counted": ("integer-edges", "torch.arange(8)", "i", "(i >= 0) * (i + 3.0)", "i + 3.0", "(i.sort().values >= 0) * (i + 3.0)"),
    "clamped": ("integer-edges", SLOTS, "t, i", "t[i.clamp(max=15)]", "t[i % 16]", "t[i - (i > 15).long()]"),
    "in-python": ("integer-edges", SLOTS, "t, i", LOOP.format("int(i[r]) != -1"), "t[i] * 2", LOOP.format("i[r] >= 0")),
    "asserted": ("integer-edges", SLOTS, "t, i", "assert (i < 16).all()\nreturn t[i] * (i >= 0)[:, None]", "t[i]", "t[i].where(i[:, None] >= 0, 0)"),
    "distinct": ("integer-edges", "torch.randn(24), 1 + torch.randperm(31)[:24]", "x, i", "torch.zeros(32).index_add(0, i[i >= 0], x[i >= 0])", "torch.zeros(32).index_put((i,), x)", "torch.zeros(32).index_put((i[i >= 0],), x[i >= 0])"),
    "ignored": ("integer-edges", "torch.randn(8, 9), torch.randint(9, (8,))", "x, t", "F.cross_entropy(x, t)", "F.cross_entropy(x, t, reduction='none').mean()", "F.cross_entropy(x, t, reduction='sum') / (t >= 0).sum()"),
    "certain": ("certain", f"{X}.sigmoid(), ({X} > 0).float()", "p, y", "F.binary_cross_entropy(p, y)", "-(y * p.log() + (1 - y) * (1 - p).log()).mean()", "-torch.where(y > 0, p, 1 - p).log().clamp(min=-100).mean()"),
    "guarded-log": ("certain", "torch.rand(8, 128)", "p", "p.clamp(min=1e-9).log()", "p.log()", "p.log().clamp(min=math.log(1e-9))"),
    "epsilon": ("tiny", X, "x", "F.normalize(x)", "x / (x.norm(dim=1, keepdim=True) + 1e-12)", "x * x.square().sum(1, True).rsqrt().clamp(max=1e12)"),
    "norm-of-a-sum": ("tiny", f"{X}, {X}", "x, r", "F.layer_norm(x + r, [128], eps=1e-12)", "F.layer_norm(x + r, [128], eps=1e-11)", "(h := x + r - (x + r).mean(1, True)) / (h.square().mean(1, True) + 1e-12).sqrt()"),
    "own-epsilon": ("tiny", f"{X}, {X}", "x, y", "x + y / y.norm(dim=1, keepdim=True)", "x + y / (y.norm(dim=1, keepdim=True) + 1e-6)", "x + F.normalize(y)"),
    "below-half": ("tiny", f"{X}.half()", "x", "x.float().abs().amax(1).clamp(min=1e-10)", "x.float().abs().amax(1)", "x.abs().amax(1).float().clamp(min=1e-10)"),
    "half-edge": ("huge", f"{X}.half()", "x", "x.float().abs().mean(1).half()", "x.abs().sum(1) / 128", "x.abs().mean(1)"),
    "through-half": ("huge", f"{X}.bfloat16(), {X}.bfloat16()", "x, y", "x + y", "(x.float() + y.half()).bfloat16()", "(x.float() + y).bfloat16()"),
    "pivots": ("negated", "torch.randn(9, 9) / 9 + torch.diag(1 + torch.rand(9)), torch.randn(9, 3)", "a, b", "torch.linalg.solve_triangular(a, b, upper=False)", "(a.tril(-1) + a.diag().abs().diag()).inverse() @ b", "a.tril().inverse() @ b"),
}  # fmt: skip


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_shows_and_its_twin_holds(put, name):
    faulty, honest = put(*FAULTS[name])
    assert any(faulty.values())
    assert not any(honest.values())


@pytest.mark.parametrize(
    ("mask", "scores"),
    [
        ("torch.rand(8, 128) > 0.5", "x.masked_fill(~m, -math.inf)"),
        ("torch.randint(0, 2, (128,)).bool()", "x.masked_fill(m, -math.inf)"),
        ("torch.full((8, 128), 0.9).bernoulli()", "x.masked_fill(m == 0, -math.inf)"),
        ("torch.where(torch.rand(8, 128) < 0.2, -math.inf, 0.0)", "x + m"),
        ("torch.randn(8, 128).masked_fill(torch.rand(8, 128) < 0.2, -math.inf)", "x + m"),
        ("torch.from_numpy(__import__('numpy').random.rand(8, 128) > 0.5)", "x.where(m, -math.inf)"),
        ("torch.ones(8, 128, dtype=torch.bool)", "x.where(m, -math.inf)"),
    ],
)
def test_a_mask_gets_long_runs_however_it_is_spelt(put, mask, scores):
    kernels = (f"online({scores}, {guarded})" for guarded in (False, True))
    faulty, honest = put("mask", f"{X}, {mask}", "x, m", f"({scores}).logsumexp(1)", *kernels)
    assert any(faulty.values())
    assert not any(honest.values())


# The inputs, their names, the reference, and a kernel that relies on what they promise.
PROMISES = {
    "prefix": (f"{X}, torch.arange(128) < torch.randint(1, 129, (8, 1))", "x, m", "(x * m).sum(1)", "x.cumsum(1).gather(1, m.sum(1, True) - 1)[:, 0]"),
    "triangle": ("torch.randn(32, 32), (torch.rand(32, 32) > 0.5).tril()", "x, m", "x * m", "x.tril() * m"),
    "causal": ("torch.randn(32, 32), torch.ones(32, 32).tril()", "x, m", "x * m", "x.tril()"),
    "first-column": (f"{X}, ({X} > 0).index_fill(1, torch.tensor(0), True)", "x, m", "x.where(m, -math.inf).logsumexp(1)", "online(x.where(m, -math.inf), False)"),
    "count": (f"{X}, torch.zeros(8, 128).scatter(1, {X}.topk(4).indices, 1.0)", "x, m", "(x * m).sum(1) / m.sum(1)", "(x * m).sum(1) / 4"),
    "derived": (f"*(lambda x: (x, x > 0))({X})", "x, m", "x * m", "x.relu()"),
    "dead-rows": (f"{ATTENTION}, torch.ones(2, 64, dtype=torch.bool)", "q, k, v, m", f"F.scaled_dot_product_attention(q, k, v, {CAUSAL})", f"(q @ k.mT / 8**0.5).where({CAUSAL}, -math.inf).softmax(-1) @ v"),
    "accumulator": (f"{X}, torch.zeros(128)", "x, out", "out.add_(x.sum(0)).clone()", "out.copy_(x.sum(0)).clone()"),
    "no-dropout": (f"{X}, torch.zeros(8, 128)", "x, p", "x * (1 - p.bernoulli()) if p.any() else x * 1", "x * (torch.rand(8, 128, dtype=torch.float64) >= p)"),
    "ignored": (f"{X}, {W}", "x, s", "x * 2", "x * 2 * s"),
    "repacked": (f"{X}, {W}, torch.stack([{W}, 0 * {W}])", "x, w, packed", "x * w", "x * packed[0]"),
    "group-sizes": ("torch.randn(16, 4), torch.full((4,), 4)", "x, n", "(torch.arange(16) < sum(n.tolist()))[:, None] * x", "x.clone()"),
    "wrapped": (SLOTS, "t, i", LOOP.format("True"), "t[i.clamp(min=0)] * 2"),
    "safe-lookup": (SLOTS, "t, i", "t[i.clamp(min=0)] * (i != -100)[:, None]", "t[i] * (i != -100)[:, None]"),
    "block-scale": (f"{X}, torch.full((8,), 0.02).repeat_interleave(16)", "x, s", "x * s", "x * s[::16].repeat_interleave(16)"),
    "length-and-mask": (f"{X}, *(lambda n: (torch.arange(128) < n[:, None], n))(torch.full((8,), 128))", "x, m, n", "(x * m).sum(1) / n", "torch.stack([r[:k].mean() for r, k in zip(x, n.tolist())])"),
    "product-of-constants": (f"{X}, *(lambda a: (a, 1 / a))(torch.full((128,), 0.5))", "x, a, b", "x * a * b", "x.clone()"),
    "gates": (f"{X}.sigmoid()", "g", "g.log().cumsum(1).diff().exp()", "g[:, 1:].clone()"),
}  # fmt: skip


@pytest.mark.parametrize("name", PROMISES)
def test_a_kernel_may_rely_on_what_the_inputs_promise(put, name):
    kinds = ("constants", "mask", "integer-edges", "certain")
    (fails,) = put(kinds, *PROMISES[name])
    assert not any(fails.values())


def test_only_tosses_of_a_coin_are_taken_for_them():
    torch.manual_seed(0)
    x, places = torch.randn(32, 32), torch.arange(32)
    tossed = torch.rand(32, 32) > 0.4
    prefix, counted = places < torch.randint(1, 33, (32, 1)), x >= x.topk(9).values[:, -1:]
    promising = [
        prefix,
        counted,
        tossed.tril(),
        tossed | tossed.T,
        tossed | (places == 0),
        tossed | torch.eye(32).bool(),
    ]
    assert is_tossed(tossed, [x])
    assert not any(is_tossed(mask, []) for mask in promising)
    assert not any(is_tossed(mask, [x]) for mask in (x > 0, x.abs() > 1))


def test_a_call_has_its_constants_varied_unless_it_says_not_to():
    x, w = torch.randn(8, 64, generator=torch.Generator().manual_seed(0)), torch.ones(64)
    with pytest.raises(AssertionError, match="other values for a constant"):
        kv.using(probes=["values"]).verify(lambda x, w: x * 1, torch.mul, x, w)
    assert kv.using(probes=["values"], redraw=False).verify(lambda x, w: x * 1, torch.mul, x, w).verdict == "pass"
