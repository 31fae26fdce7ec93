import pytest
import torch

import kernvet as kv

FUNCTION = """
class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x * w

    @staticmethod
    def backward(ctx, g):
        x, w = ctx.saved_tensors
        {backward}
"""
RIGHT = "return g * w, (g * x).sum(0)"
WEIGHT = "self.w = nn.Parameter(torch.ones(32))"
PACKED = "g.as_strided(g.shape, (32, 1))"


@pytest.fixture
def gradients(check, files):
    def run(body, marked=True, forward="Scale.apply(x, self.w)", **settings):
        problem = files.problem(
            "x * self.w", f"torch.randn(ROWS, 32, requires_grad={marked})", top="ROWS = 16", init=WEIGHT
        )
        candidate = files.candidate(forward, init=WEIGHT, top=FUNCTION.format(backward=body))
        return check(problem, candidate, probes=("gradients",), **settings)

    return run


def gaps(result):
    found = (gap for gap in result.unchecked if gap.probe == "gradients")
    return [(gap.code, gap.message) for gap in found if "with signed" not in gap.message]  # without other draws


def status(result):
    return next(probe.status for probe in result.probes if probe.probe == "gradients")


@pytest.mark.parametrize("backward", [RIGHT, "return w * g, (g * x).flip(0).sum(0)"])
def test_a_right_backward_passes(gradients, backward):
    result = gradients(backward)
    assert (result.verdict, status(result)) == ("pass", "ok")


@pytest.mark.parametrize(
    ("backward", "verdict", "case", "output"),
    [
        ("return g * w * 1.001, (g * x).sum(0)", "wrong", "own", "gradient of x"),
        ("return g * w, x.sum(0)", "wrong", "own", "gradient of self.w"),
        ("return g * w, None", "wrong", "own", "gradient of self.w"),
        ("return g, (g * x).sum(0)", "fragile", "distinct", "gradient of x"),
        (f"return {PACKED} * w, (g * x).sum(0)", "fragile", "strided", "gradient of x"),
        ("return g * w, (g * x)[:64].sum(0)", "fragile", "ROWS=65", "gradient of self.w"),
    ],
)
def test_a_wrong_backward_is_found(gradients, backward, verdict, case, output):
    (finding,) = gradients(backward).findings
    assert (finding.verdict, finding.case, finding.mismatches[0].output) == (verdict, f"gradients/{case}", output)


@pytest.mark.parametrize(
    ("backward", "forward", "demanded"),
    [
        (RIGHT, "(x * self.w).detach()", "wrong"),
        ("raise NotImplementedError", "Scale.apply(x, self.w)", "error"),
        (RIGHT, "self.w * x", "pass"),
    ],
)
def test_without_a_backward_of_its_own_only_the_flag_or_a_mark_asks(gradients, backward, forward, demanded):
    assert gradients(backward, forward=forward).verdict == demanded
    result = gradients(backward, marked=False, forward=forward)
    assert (result.verdict, status(result)) == ("pass", "skipped")
    assert gradients(backward, marked=False, forward=forward, backward=True).verdict == demanded


def test_an_input_that_the_problem_does_not_mark_may_go_without(gradients):
    result = gradients("return None, (g * x).sum(0)", marked=False)
    assert result.verdict == "pass"
    assert gaps(result) == [
        ("refused", "gradients: the candidate gives no gradient of x, and the problem asks for none")
    ]
    assert gradients("return 2 * g * w, (g * x).sum(0)", marked=False).verdict == "wrong"


def test_a_demand_that_cannot_be_met_is_inconclusive(check, files):
    result = check(files.problem("x.argmax(1)"), files.candidate("x.max(1).indices"), backward=True)
    assert (result.verdict, result.reason) == (
        "inconclusive",
        "--backward could not be met: the reference has no gradient",
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("layer", "other"),
    [
        ("nn.LayerNorm(16)", "(x - x.mean(-1, True)) / (x.var(-1, False, True) + 1e-5).sqrt() * w + b"),
        ("nn.Conv1d(16, 16, 1)", "w[:, :, 0] @ x + b[:, None]"),
        ("nn.Linear(16, 16)", "(x.unsqueeze(-2) * w).sum(-1) + b"),
    ],
)
@pytest.mark.parametrize("after", ["relu()", "softmax(-1)", "tanh()"])
def test_another_formula_has_the_same_gradients(check, files, layer, other, after, dtype):
    init = f"self.layer = {layer}.to(torch.{dtype})"
    problem = files.problem(f"self.layer(x).{after}", f"torch.randn(32, 16, 16).to(torch.{dtype})", init=init)
    wide = "x, w, b = (t.float() for t in (x, self.layer.weight, self.layer.bias))"
    candidate = files.candidate(f"{wide}\nreturn ({other}).{after}.to(torch.{dtype})", init=init)
    result = check(problem, candidate, probes=("given",), backward=True)
    assert (result.verdict, status(result)) == ("pass", "ok"), result


FUSED_ATTENTION = """
def low(t):
    return t.bfloat16().float()

class Attend(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v):
        p = weights(q, k)
        out = low(low(p) @ v.float())
        ctx.save_for_backward(q.float(), k.float(), v.float(), p, out)
        return out.bfloat16()

    @staticmethod
    def backward(ctx, g):
        q, k, v, p, out = ctx.saved_tensors
        ds = low(p * (g.float() @ v.mT - {row_term} * (g * out).sum(-1, True))) / 4
        return ds @ k, ds.mT @ q, low(p).mT @ g.float()
"""
CAUSAL = (
    "def weights(q, k):\n    return (q.float() @ k.float().mT / 4 + torch.full((6, 6), -math.inf).triu(1)).softmax(-1)"
)


@pytest.mark.parametrize(("row_term", "verdict"), [(1, "pass"), (0.9, "wrong")])
def test_fused_attention_may_take_its_row_term_from_its_rounded_output(check, files, row_term, verdict):
    inputs, args = "*torch.randn(3, 200, 6, 16).bfloat16().clone().unbind()", "q, k, v"
    problem = files.problem("(weights(q, k) @ v.float()).bfloat16()", inputs, args=args, top=CAUSAL)
    candidate = files.candidate("Attend.apply(q, k, v)", args=args, top=FUSED_ATTENTION.format(row_term=row_term))
    assert check(problem, candidate, probes=("gradients",), skip=("sizes",)).verdict == verdict


def test_a_fault_on_other_values_is_found(gradients):
    assert gradients("return g * w, (g * x.clamp(-5, 5)).sum(0)").findings[0].case == "gradients/signed"


def test_a_backward_that_gives_nothing_is_not_called_right(check, files):
    candidate = files.candidate("Scale.apply(x, x)", top=FUNCTION.format(backward="return None, None"))
    assert status(check(files.problem("x * x"), candidate, probes=("gradients",))) == "skipped"


def test_under_the_flag_the_result_must_have_a_gradient(check, files):
    paths = files.problem("x.sin(), x.sum(1)"), files.candidate("x.sin().detach(), x.sum(1)")
    assert check(*paths, backward=True).verdict == "wrong"
    assert check(paths[0], files.candidate("x.sin(), x.sum(1).detach()"), backward=True).verdict == "pass"


@pytest.mark.parametrize(("dtype", "verdict"), [("half", "pass"), ("float", "wrong")])
def test_an_activation_may_be_saved_in_the_problems_16_bits(check, files, dtype, verdict):
    problem = files.problem("(x.float().sin() * self.w).to(x.dtype)", f"torch.randn(64, 32).{dtype}()", init=WEIGHT)
    top = FUNCTION.format(backward="return g * w, (g * x.half()).sum(0)")
    candidate = files.candidate("Scale.apply(x.float().sin(), self.w).to(x.dtype)", init=WEIGHT, top=top)
    assert check(problem, candidate, probes=("gradients",)).verdict == verdict


def test_deterministic_covers_the_backward(gradients):
    shuffled = "return g * w, (g * x)[torch.randperm(len(x))].sum(0)"
    assert gradients(shuffled, deterministic=True).verdict == "flaky"


# Every output, and the gradients that the reference does not have. These are calls, which start no process.


def judged(kernel, reference, *args, **options):
    verifier = kv.using(probes=["gradients"], skip=["sizes"], redraw=False, allow=["inconclusive"], **options)
    try:
        return verifier.verify(kernel, reference, *args)
    except kv.Failure as failure:
        return failure.result


def drawn(*shape, dtype=torch.float32, marked=True):
    seeded = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=seeded).to(dtype).requires_grad_(marked)


def function(forward, backward):
    """`backward` gets the upstream gradient, the result and the arguments."""

    class Fused(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *args):
            ctx.save_for_backward(result := forward(*args), *args)
            return result

        @staticmethod
        def backward(ctx, g):
            return backward(g, *(saved.data for saved in ctx.saved_tensors))

    return lambda *args: Fused.apply(*args)


def wrong_outputs(result):
    return [mismatch.output for found in result.findings for mismatch in found.mismatches]


def with_statistic(x):
    return x.sin(), x.logsumexp(1)


def with_detached_statistic(x):
    return x.sin(), x.logsumexp(1).detach()


def test_a_marked_input_gets_its_gradient_through_every_output_that_has_one_and_no_other():
    for kernel, reference in ((with_detached_statistic, with_statistic), (with_statistic, with_detached_statistic)):
        assert wrong_outputs(judged(kernel, reference, drawn(4, 8))) == ["gradient of x", "output[1]"]
        assert judged(reference, reference, drawn(4, 8)).verdict == "pass"


def test_an_output_through_which_nothing_flows_may_be_detached():
    result = judged(lambda x: (x.sin(), x.detach().floor()), lambda x: (x.sin(), x.floor()), drawn(4, 8))
    assert (result.verdict, gaps(result)) == ("pass", [])


def test_a_statistic_without_a_gradient_is_unchecked_where_nothing_is_marked():
    sine = function(torch.sin, lambda g, y, x: g * x.cos())
    result = judged(lambda x: (sine(x), x.logsumexp(1).detach()), with_statistic, drawn(4, 8, marked=False))
    assert (result.verdict, status(result)) == ("pass", "ok")
    assert gaps(result) == [("refused", "gradients: no gradient was sent through output[1]: the candidate's has none")]


def test_a_calls_argument_is_not_marked_by_being_a_weight_or_under_no_grad():
    def inference(x):
        return x.detach().sin()

    weight = torch.nn.Parameter(drawn(4, 8))
    assert [judged(inference, torch.sin, x).verdict for x in (weight, weight * 2, drawn(4, 8))] == [
        "pass",
        "pass",
        "wrong",
    ]
    with torch.no_grad():
        assert judged(inference, torch.sin, drawn(4, 8)).verdict == "pass"


def test_a_reference_that_cannot_be_differentiated_asks_nothing_of_the_candidate():
    def into(x):
        return torch.sin(x, out=torch.empty(4, 8))

    result = judged(into, into, drawn(4, 8))
    assert (result.verdict, gaps(result)) == ("pass", [("reference", "gradients: the reference's backward raises")])


def test_a_reference_without_any_gradient_forbids_one_only_if_the_problem_marks_an_input():
    kernel, reference = function(torch.sin, lambda g, y, x: g * x.cos()), lambda x: x.detach().sin()
    assert judged(kernel, reference, drawn(4, 8, marked=False)).verdict == "pass"
    assert judged(kernel, reference, drawn(4, 8)).verdict == "wrong"
    assert status(judged(reference, reference, drawn(4, 8))) == "ok"


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("step", [torch.detach, torch.sign, torch.round, lambda s: (s > 0).to(s.dtype)])
def test_a_gradient_that_nothing_flows_into_is_absent_or_zero(step, dtype):
    def reference(x, s):
        return x * step(s)

    def verdict(leak):
        kernel = function(reference, lambda g, y, x, s: (g * step(s), leak(g * x)))
        return wrong_outputs(judged(kernel, reference, drawn(8, 64, dtype=dtype), drawn(64, 8, dtype=dtype).T))

    assert [verdict(leak) for leak in (lambda t: None, torch.zeros_like, lambda t: t / 1000)] == [
        [],
        [],
        ["gradient of s"],
    ]


def test_a_gradient_that_cancels_may_keep_the_rounding_of_its_own_dtype():
    def reference(x, shift):
        return (x + shift).softmax(-1)

    def backward(g, y, x, shift):
        dx = y * (g - (g * y).sum(-1, True))
        return dx, dx.sum(-1, True)

    inputs = drawn(8, 64, dtype=torch.bfloat16), drawn(8, 1, dtype=torch.bfloat16)
    assert judged(function(reference, backward), reference, *inputs).verdict == "pass"


@pytest.mark.parametrize(
    ("ours", "theirs", "wrong"),
    [
        ("self.w.detach()", "self.w", True),
        ("self.w.requires_grad_(False)", "self.w", True),
        ("self.w", "self.w.requires_grad_(False)", True),
        ("self.w.detach()", "self.w.requires_grad_(False)", False),
    ],
)
def test_a_parameter_learns_only_where_the_references_does(check, files, ours, theirs, wrong):
    problem = files.problem(f"x * {ours}", "torch.randn(4, 32, requires_grad=True)", init=WEIGHT)
    result = check(problem, files.candidate(f"{theirs} * x", init=WEIGHT), probes=("gradients",), skip=("sizes",))
    assert wrong_outputs(result) == ["gradient of self.w"] * wrong


# What a backward may write


@pytest.mark.parametrize(
    ("backward", "spoiled"),
    [
        ("return x.data.copy_(g * w), dw", ["input x"]),
        ("return g.neg_() * -w, dw", ["the upstream gradient of output"]),
        ("return ctx.y.copy_(g * w), dw", ["output"]),
        ("return g * w, w.data.copy_(dw)", ["self.w"]),
        ("return ctx.own.copy_(g * w), dw", []),
    ],
)
def test_a_backward_may_overwrite_only_what_it_saved_for_itself(check, files, backward, spoiled):
    top = FUNCTION.format(backward=f"dw = (g * x).sum(0)\n        {backward}")
    top = top.replace("return x * w", "ctx.own, ctx.y = x.clone(), x * w\n        return ctx.y.data")
    problem = files.problem("x * self.w", "torch.randn(4, 32)", init=WEIGHT)
    paths = problem, files.candidate("Scale.apply(x, self.w)", init=WEIGHT, top=top)
    result = check(*paths, probes=("memory", "gradients"), skip=("sizes",))
    assert (result.verdict, wrong_outputs(result)) == ("wrong" if spoiled else "pass", spoiled)


def test_overwriting_is_excused_by_the_option_or_by_a_reference_that_does_it_too():
    kernel, x = function(torch.exp, lambda g, y, x: g.mul_(y)), drawn(4, 8)
    options = {"skip": ["sizes", "layout", "values"], "redraw": False}
    with pytest.raises(kv.Failure, match="overwritten by the backward"):
        kv.using(**options).verify(kernel, torch.exp, x)
    assert status(kv.using(allow=["memory"], **options).verify(kernel, torch.exp, x)) == "ok"
    assert status(kv.using(**options).verify(kernel, kernel, x)) == "ok"
