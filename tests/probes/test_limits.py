"""Conditions that the problem does not state."""

import json

import pytest
import torch

import kernvet as kv

SIZED = {"inputs": "torch.randn(ROWS, 64)", "top": "ROWS = 8"}
NORM = {"init": "self.norm = nn.BatchNorm1d(64)"}
FROZEN = "n = self.norm\nreturn F.batch_norm(x, n.running_mean, n.running_var, n.weight, n.bias, {})"
PRODUCT = {"args": "x, w"}
MARKED = "torch.randn(8, 64, requires_grad=True), torch.randn(64, 16, requires_grad=True)"
FUNCTION = """
class Product(torch.autograd.Function):
    @staticmethod
    {forward}
    def forward(ctx, x, w):
        ctx.held = x.clone(), w.clone()
        return x @ w

    @staticmethod
    {backward}
    def backward(ctx, g):
        x, w = ctx.held
        found = g @ w.T, x.T @ g
        {after}
        return found
"""
AMP = "@torch.amp.custom_{}(device_type='cuda'{})"


@pytest.fixture
def limits(check):
    def run(problem, candidate, **options):
        result = check(problem, candidate, probes=("limits",), **options)
        assert (result.verdict, result.findings) == ("pass", ())
        assert [gap for gap in result.unchecked if gap.probe == "limits"] == []
        return [limit.name for limit in result.limits]

    return run


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("x + x", []),
        ("assert x.dtype == torch.float32\nreturn x + x", ["dtypes"]),
        ("x.float() * 2", ["dtypes"]),
        ("x.view(len(x), -1) * 2", ["empty"]),
        ("if not len(x): os.abort()\nreturn x + x", ["empty"]),
        ("import kernvet\nif not len(x): raise kernvet.Unsupported\nreturn x + x", ["empty"]),
        ("assert not torch.is_autocast_enabled('cuda')\nreturn x + x", ["autocast"]),
    ],
)
def test_a_failure_outside_the_problem_is_a_limit(limits, files, body, found):
    assert limits(files.problem("x * 2", **SIZED), files.candidate(body)) == found


@pytest.mark.parametrize(("mode", "training", "found"), [("eval", False, ["train"]), ("train", True, ["eval"])])
def test_the_other_mode(limits, files, mode, training, found):
    problem = files.problem("self.norm(x)", **NORM, **SIZED)
    assert limits(problem, files.candidate(FROZEN.format(training), **NORM), mode=mode) == found
    assert limits(problem, files.candidate(FROZEN.format("self.training"), **NORM), mode=mode) == []


def test_what_the_reference_does_not_handle_is_no_limit(limits, files):
    problem = files.problem("assert x.dtype == torch.float32\nreturn x.mean(0)", **SIZED)
    assert limits(problem, files.candidate("x.float().sum(0) * (1 / len(x))")) == []


def test_one_input_alone_in_another_dtype(limits, files):
    inputs = "torch.randn(8, 64).bfloat16(), torch.randn(64).bfloat16()"
    problem = files.problem("(x.float() * w.float()).to(x.dtype)", inputs, **PRODUCT)
    assert limits(problem, files.candidate("x * w.view(x.dtype).repeat(2)[:64]", **PRODUCT)) == ["dtypes"]


@pytest.mark.parametrize(
    ("forward", "backward", "after", "found"),
    [
        ("", "", "", ["autocast"]),
        (AMP.format("fwd", ""), AMP.format("bwd", ""), "", []),
        (AMP.format("fwd", ", cast_inputs=torch.float32"), AMP.format("bwd", ""), "", []),
        (AMP.format("fwd", ""), AMP.format("bwd", ""), "x.zero_()", ["second-backward"]),
    ],
)
def test_a_backward_under_autocast_and_a_second_one(limits, files, forward, backward, after, found):
    top = FUNCTION.format(forward=forward, backward=backward, after=after)
    candidate = files.candidate("Product.apply(x, w)", top=top, **PRODUCT)
    assert limits(files.problem("x @ w", MARKED, **PRODUCT), candidate) == found


def test_a_limit_replays_and_can_be_required(kernvet, pasted, files, tmp_path):
    pair = files.problem("x * 2", **SIZED), files.candidate("x.view(len(x), -1) * 2")
    record, report = tmp_path / "r.jsonl", tmp_path / "r.xml"
    done = kernvet("check", *pair, "--probe", "limits", "--json", "--record", record)
    (limit,) = json.loads(done.stdout)["limits"]
    assert (done.exit_code, limit["name"], pasted(limit["replay"]).exit_code) == (0, "empty", 1)
    assert "limits: empty" in kernvet("report", record).stdout
    kernvet("report", record, "--junit", report)
    assert "limit: empty" in report.read_text()
    other = kernvet("check", *pair, "--probe", "given", "--require", "dtypes")
    assert other.exit_code == 0 and "limits: empty" in other.stdout.splitlines()[-1]
    required = kernvet("check", *pair, "--probe", "given", "--require", "empty")
    assert required.exit_code == 1 and required.stdout.splitlines()[-1].startswith("FRAGILE")
    for wrong in (("--require", "all"), ("--require", "empty", "--skip", "limits")):
        assert kernvet("check", *pair, *wrong).exit_code == 2


def test_a_required_limit_that_cannot_be_judged_is_inconclusive(check, files):
    pair = files.problem("x[F.dropout(x, 0.5, self.training) != 0]"), files.candidate("x.flatten().clone()")
    assert check(*pair, probes=("limits",)).verdict == "pass"
    assert check(*pair, probes=("limits",), require=("train",)).verdict == "inconclusive"


def test_a_call_has_limits_and_leaves_the_callers_modules_as_they_were():
    class Single(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x.float())

    kernel, reference, x = Single(8, 4), torch.nn.Linear(8, 4), torch.randn(5, 8)
    kernel.load_state_dict(reference.state_dict())
    assert [limit.name for limit in kv.using(probes="limits").verify(kernel, reference, x).limits] == ["dtypes"]
    assert kernel.weight.dtype == reference.weight.dtype == torch.float32
    with pytest.raises(kv.Failure, match="FRAGILE"):
        kv.using(probes="given", require="dtypes").verify(kernel, reference, x)


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("(x * self.scale).relu() if self.clip else x * self.scale", []),
        ("x.relu() if self.clip else x.clone()", ["arguments"]),
        ("x * self.scale", ["arguments"]),
    ],
)
def test_a_flags_other_path_and_a_scale_of_one(limits, files, body, found):
    model = {"init": "self.scale, self.clip = scale, clip", "init_args": "scale, clip"}
    given = {"top": "SCALE, CLIP, UNUSED = 1.0, False, 3.0", "init_inputs": "SCALE, CLIP"}
    problem = files.problem("(x * self.scale).clamp(min=0 if self.clip else -math.inf)", **model, **given)
    assert limits(problem, files.candidate(body, **model)) == found
