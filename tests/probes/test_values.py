"""Other values find faults, and keep what the problem promises of its inputs."""

import pytest


@pytest.mark.parametrize(
    ("inputs", "args", "forward", "faulty", "case"),
    [
        ("torch.rand(8, 64)", "x", "x.relu()", "x.clone()", "signed"),
        ("torch.randn(8, 64)", "x", "x.tanh()", "((2 * x).exp() - 1) / ((2 * x).exp() + 1)", "large"),
        ("torch.randn(8, 64)", "x", "F.normalize(x)", "x / x.norm(dim=1, keepdim=True)", "zero-row"),
        ("torch.randn(500, 4), torch.randint(100, (64,))", "t, i", "t[i]", "t[i % 256]", "integer-range"),
        ("torch.randint(200, (64,))", "p", "p * 0.5", "p.bfloat16().float() * 0.5", "integer-range"),
        ("torch.randn(8, 64)", "x", "x + 1", "x + 1 + 0.5 * (x > 1000)", "raised"),
        ("torch.randint(6, 10, (64,))", "z", "z * 0.5", "((z - 1) % 16 + 1) * 0.5", "integer-zeros"),
        ("torch.randn(32), torch.randint(32, (9,))", "t, p", "t[p % 32]", "t[p.clamp(max=31)]", "integer-range"),
        ("torch.rand(8, 9) / 50 + 0.01", "s", "s * 3", "3 * s * s / s", "zero-row"),
        ("torch.randint(9, (64,))", "i", "torch.where(i == -1, 0, i + 5)", "i + 5", "sentinels"),
    ],
)
def test_a_fault_that_needs_other_values(check, files, inputs, args, forward, faulty, case):
    (finding,) = check(files.problem(forward, inputs, args=args), files.candidate(faulty, args=args)).findings
    assert (finding.verdict, finding.case) == ("fragile", f"values/{case}")


@pytest.mark.parametrize(
    ("inputs", "args", "forward", "relying"),
    [
        ("torch.rand(16, 16).triu()", "a", "a @ a", "(a.triu() @ a.triu()).triu()"),
        ("torch.rand(16, 16).tril(-1) + torch.eye(16)", "a", "a.sum(1)", "a.tril(-1).sum(1) + 1"),
        ("(lambda a: a + a.T)(torch.randn(16, 16))", "a", "a.sum(0)", "a.sum(1)"),
        ("torch.randn(8, 16).softmax(-1)", "p", "p / p.sum(-1, keepdim=True)", "p.clone()"),
        ("torch.randn(8, 16).sigmoid()", "g", "g.cumprod(1)", "g.log().cumsum(1).exp()"),
        ("torch.randint(2, (8, 16)).float(), torch.randn(8, 16)", "m, x", "m * x", "torch.where(m > 0, x, 0)"),
        (
            "*(lambda x: (x, x.amax(1)))(torch.randn(8, 16))",
            "x, top",
            "x - top[:, None]",
            "x - x.amax(1, keepdim=True)",
        ),
        ("torch.randn(9, 4), torch.randint(9, (64,))", "t, i", "t[i]", "t[i.clamp(min=0)]"),
        (
            "torch.randn(16), torch.randperm(16)",
            "x, i",
            "torch.zeros(16).index_add(0, i, x)",
            "torch.zeros(16).index_copy(0, i, x)",
        ),
        ("torch.randn(9, 4), torch.randint(9, (64,)).float()", "t, i", "t[i.long()]", "t[i.long().clamp(min=0)]"),
    ],
    ids=[
        "triangular",
        "unit-diagonal",
        "symmetric",
        "probabilities",
        "gates",
        "mask",
        "derived",
        "no-wrap",
        "unique",
        "float-index",
    ],
)
def test_a_kernel_may_rely_on_structure(check, files, inputs, args, forward, relying):
    assert check(files.problem(forward, inputs, args=args), files.candidate(relying, args=args)).verdict == "pass"


def test_positions_stay_below_a_limit_that_the_model_is_told(check, files):
    problem = files.problem("(p * 0.5).sin()", "torch.randint(100, (64,))", args="p", init_args="n", init_inputs="128")
    candidate = files.candidate(
        "self.t[p % 128]", args="p", init_args="n", init="self.t = (torch.arange(n) * 0.5).sin()"
    )
    assert check(problem, candidate).verdict == "pass"


def test_probabilities_get_zeros_and_still_sum_to_one(check, files):
    problem = files.problem("torch.xlogy(x, x).sum(1) + x.sum(1)", "torch.randn(8, 64).softmax(1)")
    assert check(problem, files.candidate("(x * x.log()).sum(1) + 1")).findings[0].case == "values/sparse"
    assert check(problem, files.candidate("torch.xlogy(x, x).sum(1) + 1")).verdict == "pass"


@pytest.mark.parametrize(
    ("inputs", "forward", "faulty", "case"),
    [
        ("torch.randn(8, 64)", "x.amax(1)", "x.amax(1).clamp(min=-1e4)", "sunk"),
        ("torch.randint(40, (8, 64)).float()", "x.topk(2).values", "x.half().topk(2).values.float()", "raised"),
        ("torch.randint(-128, 128, (8, 512), dtype=torch.int8)", "x.sum(1)", "x.sum(1).short().long()", "integer-high"),
    ],
)
def test_the_far_ends_are_reached(check, files, inputs, forward, faulty, case):
    assert check(files.problem(forward, inputs), files.candidate(faulty)).findings[0].case == f"values/{case}"
