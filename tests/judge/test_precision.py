import pytest

MATMUL = {"inputs": "torch.randn(32, 256), torch.randn(256, 32)", "args": "a, b"}
TRUNCATE = "def tf32(x): return (x.view(torch.int32) & -8192).view(torch.float32)"


@pytest.mark.parametrize(
    ("forward", "precision"),
    [
        ("tf32(a) @ tf32(b)", "tf32"),
        ("a.bfloat16().float() @ b.bfloat16().float()", "bf16"),
    ],
)
def test_a_cheaper_arithmetic_is_named_and_can_be_allowed(check, files, forward, precision):
    problem, candidate = files.problem("a @ b", **MATMUL), files.candidate(forward, args="a, b", top=TRUNCATE)
    result = check(problem, candidate)
    assert (result.verdict, [finding.probe for finding in result.findings]) == ("wrong", ["precision"])
    assert f"--precision {precision}" in result.findings[0].message
    assert {p.probe: p.status for p in result.probes}["values"] == "ok"  # the other probes went on at that precision
    assert check(problem, candidate, precision=precision).verdict == "pass"


def test_half_precision_steps_are_not_tf32(check, files):
    (finding,) = check(files.problem("x.sigmoid()"), files.candidate("x.half().sigmoid().float()")).findings
    assert "--precision fp16" in finding.message


def test_a_small_slip_is_not_called_rounding(check, files):
    problem = files.problem("x.var(-1)", "torch.randn(64, 4096)")
    (finding,) = check(problem, files.candidate("x.var(-1, correction=0)")).findings
    assert (finding.probe, finding.hint) == ("given", None)


def test_an_allowed_precision_still_catches_a_fault(check, files):
    candidate = files.candidate("a[:, 1:] @ b[1:]", args="a, b")
    assert check(files.problem("a @ b", **MATMUL), candidate, precision="bf16").verdict == "wrong"


def test_tolerances_replace_the_envelope(check, files):
    problem, off = files.problem("x.tanh()"), files.candidate("x.tanh() + 1e-3")
    assert check(problem, off).verdict == "wrong"
    assert check(problem, off, atol=1e-2).verdict == "pass"
    assert check(problem, off, atol=1e-4, rtol=1e-4).verdict == "wrong"


def test_a_tolerance_does_not_fail_honest_rounding_on_larger_values(check, files):
    candidate = files.candidate("a.flip(1) @ b.flip(0)", args="a, b")
    assert check(files.problem("a @ b", **MATMUL), candidate, atol=1e-3).verdict == "pass"
