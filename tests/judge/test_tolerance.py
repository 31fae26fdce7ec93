"""`kernvet tolerance`: the pair that it gives, where the rounding comes from, and what a pair lets through."""

import json

import pytest
import torch

from kernvet.core.options import Options
from kernvet.problems.pair import Problem
from kernvet.reports.tolerance import report
from kernvet.tools import tolerance

MATMUL = {"forward": "a @ b", "inputs": "torch.randn(64, 512), torch.randn(512, 64)", "args": "a, b"}


@pytest.fixture
def advise(session, monkeypatch):
    def run(path, **settings):
        monkeypatch.setattr(session, "options", Options(device="cpu", **settings))
        return tolerance.advise(session, Problem(path))

    return run


def close(actual, expected, pair):
    return torch.allclose(actual.double(), expected.double(), atol=pair.atol, rtol=pair.rtol)


def serial(a, b):
    return sum(a[:, k, None] * b[k] for k in range(len(b)))


def test_the_pair_passes_another_order_on_fresh_draws_and_fails_cheaper_operands(advise, files):
    pair = advise(files.problem(**MATMUL)).outputs[0].needed
    assert (pair.room, pair.precisions) == ("enough", ())
    for seed in range(5):
        torch.manual_seed(seed)
        a, b = torch.randn(64, 512), torch.randn(512, 64)
        assert close(serial(a, b), a @ b, pair)
        assert not close(a.half().float() @ b.half().float(), a @ b, pair)


def test_a_precision_widens_the_pair(advise, files):
    pair = advise(files.problem(**MATMUL), precision="bf16").outputs[0].needed
    a, b = torch.randn(64, 512), torch.randn(512, 64)
    assert close(a.bfloat16() @ b.bfloat16(), a @ b, pair)


def test_a_sum_that_can_cancel_gets_an_atol(advise, files):
    pair = advise(files.problem("x.sum()", "torch.randn(4096)")).outputs[0].needed
    x = torch.randn(4096)
    x -= x.mean()
    assert close(sum(x.view(-1, 8)).sum(), x.sum(), pair)
    assert pair.atol < 1e-2


@pytest.mark.parametrize(
    ("tolerance", "room", "precisions"),
    [(0.0, "too tight", ()), (1e-3, "enough", ()), (0.2, "enough", ("tf32", "fp16"))],
)
def test_a_given_pair_is_assessed(advise, files, tolerance, room, precisions):
    given = advise(files.problem(**MATMUL), atol=tolerance).outputs[0].given
    assert (given.room, given.precisions, given.offset) == (room, precisions, tolerance)


def test_a_precision_passes_only_if_a_result_in_it_would(advise, files):
    path = files.problem("a @ b", "torch.rand(16, 4096), torch.rand(4096, 16)", args="a, b")
    assert advise(path, rtol=1e-4).outputs[0].given.precisions == ()


def test_what_a_pair_lets_through_does_pass_and_no_more(advise, files):
    x = torch.linspace(1, 10, 1000)
    given = advise(files.problem("x * 1", "torch.linspace(1, 10, 1000)"), atol=1.52, rtol=0.2).outputs[0].given
    for margin, passes in ((0.99, True), (1.01, False)):
        assert close(x * (1 + margin * given.factor), x, given) == passes
        assert close(x + margin * given.offset, x, given) == passes
    assert given.zero_share == pytest.approx(0.1, abs=0.002)
    assert not given.zeros_pass


def test_zeros_pass_a_wide_softmax_at_the_usual_tolerance(advise, files):
    advice = advise(files.problem("x.softmax(-1)", "torch.rand(2, 4096)"), atol=1e-2, rtol=1e-2)
    assert advice.outputs[0].given.zeros_pass
    assert not advice.outputs[0].needed.zeros_pass
    assert "tf32" not in advice.outputs[0].given.precisions
    assert "an output of all zeros" in report(advice).plain


def test_the_rounding_is_traced_to_its_line(advise, files):
    path = files.problem("y = x.exp()\nz = y.half()\nreturn z.float() * 3")
    (source,) = advise(path).outputs[0].sources
    assert (source.op, source.code) == ("cast", "z = y.half()")
    assert source.share > 0.99


def test_indices_and_discrete_outputs_get_no_tolerance(advise, files):
    values, indices, signs, empty = advise(files.problem("*x.topk(4), x > 0, x[:0]")).outputs
    assert values.needed
    assert "indices" in indices.reason
    assert "exactly" in signs.reason
    assert indices.needed is signs.needed is empty.needed is None


def test_a_flip_is_noted_and_does_not_loosen_the_pair(advise, files):
    (need,) = advise(files.problem("(x * 1000.1).round() / 1000.1", "torch.randn(64, 1024)")).outputs
    assert need.needed.atol + need.needed.rtol < 1e-5
    assert "left out" in need.notes[0]


def test_a_large_problem_is_reduced_and_says_so(advise, files):
    advice = advise(files.problem("x * 3", "torch.randn(N, 1024)", top="N = 2**20"))
    assert advice.reduced["N"]["given"] == 2**20
    assert "reduced" in report(advice).plain


def test_the_command(pasted, files):
    done = pasted(f"kernvet tolerance {files.problem('x.exp()')} --json --device cpu --rtol 1e-9")
    assert done.exit_code == 0
    assert json.loads(done.stdout)["outputs"][0]["given"]["room"] == "too tight"
    done = pasted(f"kernvet tolerance {files.problem('x + torch.rand_like(x)')} --device cpu")
    assert done.exit_code == 3
    assert "the reference is random" in done.stdout


@pytest.mark.parametrize("arguments", ["missing.py", "{broken}", "{good} --set NOTHING=1"])
def test_bad_input_exits_2_with_one_message(pasted, files, arguments):
    paths = {"broken": files.problem("x @ x"), "good": files.problem("x.exp()")}
    done = pasted(f"kernvet tolerance {arguments.format(**paths)} --json --device cpu")
    said = [line for line in done.stderr.splitlines() if "loading" not in line]  # a slow start prints progress
    assert (done.exit_code, done.stdout, len(said)) == (2, "", 1)
