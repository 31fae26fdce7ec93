import pytest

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


def status(result):
    return next(probe.status for probe in result.probes if probe.probe == "gradients")


@pytest.mark.parametrize("backward", [RIGHT, "dw = (g * x).flip(0).sum(0)\n        return g.mul_(w), dw"])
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
def test_without_a_backward_of_its_own_only_the_flag_asks(gradients, backward, forward, demanded):
    result = gradients(backward, forward=forward)
    assert (result.verdict, status(result)) == ("pass", "skipped")
    assert gradients(backward, forward=forward, backward=True).verdict == demanded


def test_an_input_that_the_problem_does_not_mark_may_go_without(gradients):
    assert gradients("return None, (g * x).sum(0)", marked=False).verdict == "pass"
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
