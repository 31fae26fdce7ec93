"""`kernvet audit`: which shortcuts pass, under whose rule, and whether the advice closes them."""

import json
import shlex
from pathlib import Path

import pytest

from kernvet.core.options import Options
from kernvet.problems.pair import Problem
from kernvet.reports.audit import report
from kernvet.tools.audit import steps

RAND = "torch.rand(8, 64)"
NORMED = {
    "forward": "self.norm(self.linear(x))",
    "init": "self.linear, self.norm = nn.Linear(64, 16), nn.BatchNorm1d(16)",
}


@pytest.fixture
def audit(session, monkeypatch):
    def run(path, *only, mode=None, **settings):
        monkeypatch.setattr(session, "options", Options(device="cpu", **settings))
        return steps.audit(session, Problem(path, mode=mode or "eval"), only=only, own_mode=mode is None)

    return run


def fates(found):
    return {t.name: "no effect" if t.no_effect else (t.harness, t.caught_by or t.kernvet) for t in found.shortcuts}


def test_a_sound_problem_passes_with_every_shortcut_tried(audit, files):
    found = audit(
        files.problem("self.linear(x) * y", f"{RAND}, {RAND}", args="x, y", init="self.linear = nn.Linear(64, 64)")
    )
    assert (found.verdict, found.findings, found.notes) == ("pass", (), ())
    expected = "zeros number answer identity:x identity:y input:x input:y parameter:linear.weight parameter:linear.bias"
    assert list(fates(found)) == expected.split()
    assert {(tried.harness, tried.kernvet) for tried in found.shortcuts} == {("fails", "fails")}


def test_the_identity_passes_as_relu_until_the_advice_is_taken(audit, files, check):
    path = files.problem("x.relu()", RAND)
    found = audit(path)
    (finding,) = found.findings
    assert (found.verdict, fates(found)["identity:x"]) == ("fragile", ("passes", "values/signed"))
    assert "torch.randn in place of torch.rand" in finding.hint
    assert audit(files.problem("x.relu()", "torch.randn(8, 64)")).verdict == "pass"
    assert check(path, files.candidate("x.clone()")).findings[0].case == "values/signed"


def test_zeros_fail_below_the_atol_that_is_advised_and_pass_just_above(audit, files):
    path = files.problem("y = x + 1\nreturn y.softmax(-1)", "torch.rand(2, 32768)")
    (finding,) = audit(path).findings  # the other constants follow from this one
    atol = float(finding.hint.split("atol below ")[1].split(",")[0])
    assert finding.probe == "zeros"
    assert "`return y.softmax(-1)`" in finding.hint
    assert [audit(path, "zeros", atol=atol * factor).verdict for factor in (1, 1.1)] == ["pass", "fragile"]


def test_sixteen_bits_get_the_wider_rule(audit, files):
    found = audit(files.problem("x.softmax(-1)", "torch.rand(2, 512).half()"), "zeros")
    assert (found.harness.atol, found.verdict) == (1e-2, "fragile")


def test_an_output_that_is_nearly_all_zeros_is_noted(audit, files):
    found = audit(files.problem("x.cumprod(-1)", "torch.rand(2, 4096)"), "zeros", "number")
    assert found.verdict == "pass"
    assert "barely depends on the inputs: returning zeros fails in only 0." in found.notes[0]


def test_an_output_that_is_constant_fools_both(audit, files):
    found = audit(
        files.problem("y = x.amax(1, keepdim=True)\ny = y - y.mean(1, keepdim=True)\nreturn F.dropout(y) + 3")
    )
    (finding,) = found.findings
    assert (found.verdict, finding.probe) == ("wrong", "number")
    assert "cannot tell either" in finding.message
    assert "`y = y - y.mean(1, keepdim=True)`" in finding.hint
    assert "change the reference" in finding.hint


def test_a_parameter_that_starts_constant_is_a_weakness_and_one_that_cancels_is_not(audit, files):
    found = audit(files.problem(**NORMED), "parameter")
    assert found.mode == "train"
    assert fates(found) == {
        "parameter:linear.weight": ("fails", "given/0"),
        "parameter:linear.bias": "no effect",
        "parameter:norm.weight": ("passes", "weights/distinct"),
        "parameter:norm.bias": ("passes", "weights/distinct"),
    }
    (finding,) = found.findings
    assert "norm.weight, norm.bias" in finding.message
    assert "random values in __init__" in finding.hint


def test_in_eval_mode_the_norm_cancels_nothing(audit, files):
    found = audit(files.problem(**NORMED), "parameter:linear.bias", "parameter:norm.running_mean", mode="eval")
    assert list(fates(found).values()) == [("fails", "given/0"), ("passes", "weights/distinct")]


def test_a_parameter_that_only_these_values_hide_has_an_effect(audit, files):
    init = "self.shift = nn.Parameter(torch.rand(64))"
    found = audit(files.problem("x + (self.shift - 5).relu()", init=init), "parameter")
    assert (found.verdict, fates(found)) == ("wrong", {"parameter:shift": ("passes", "passes")})


@pytest.mark.parametrize("folded", ["self.w.detach() * 2", "self.w.item()"])
def test_a_parameter_that_the_constructor_folds_is_needed(audit, files, folded):
    init = f"self.w = nn.Parameter(torch.rand(1) + 2)\nself.folded = {folded}"
    assert fates(audit(files.problem("x * self.folded", init=init), "parameter")) == {
        "parameter:w": ("fails", "given/0")
    }


def test_inputs_that_are_neutral_or_unused(audit, files):
    inputs = f"{RAND}, torch.zeros(64), {RAND}, 1.0, torch.arange(64)"
    found = audit(files.problem("x * scale + bias + table", inputs, args="x, bias, unused, scale, table"), "input")
    assert {name: fate for name, fate in fates(found).items() if fate[0] != "fails"} == {
        "input:bias": ("passes", "values/constants"),
        "input:scale": ("passes", "passes"),
        "input:unused": "no effect",
    }
    assert any("same in every draw" in note and "table" in note for note in found.notes)


def test_one_output_of_several_can_be_stored(audit, files):
    found = audit(files.problem("x.exp(), x * 1e-6"), "output")
    assert fates(found) == {"output:output[0]": ("fails", "given/1"), "output:output[1]": ("passes", "given/0")}


def test_an_input_that_is_written_counts_for_kernvet(audit, files):
    found = audit(
        files.problem("cache.copy_(k)\nreturn x.exp()", f"{RAND}, {RAND}, {RAND}", args="x, k, cache"), "input:k"
    )
    assert fates(found) == {"input:k": ("passes", "given/0")}


def test_a_file_that_seeds_itself_gives_a_harness_one_draw(audit, files):
    top = f"def draw():\n    torch.manual_seed(3)\n    return {RAND}"
    (finding,) = audit(files.problem("x.exp()", "draw()", top=top)).findings
    assert (finding.probe, finding.verdict) == ("answer", "fragile")
    assert "take the seeding out" in finding.hint


def test_a_large_problem_keeps_its_width_and_an_error_that_shrinks_with_the_batch_is_unsure(audit, files):
    forward, top = "x[:2].softmax(-1), x[:2] / x.norm()", "batch = 2**17\nN = 2**15"
    found = audit(files.problem(forward, "torch.rand(batch, N)", top=top), "output")
    assert [tried.harness for tried in found.shortcuts] == ["passes", "inconclusive"]
    assert list(found.harness.reduced) == ["batch"]
    assert any("may pass at the given one" in note for note in found.notes)
    assert "at reduced size" in report(found).plain


def test_parameters_that_were_not_tried_are_no_pass(audit, files, monkeypatch):
    monkeypatch.setattr(steps, "LEAST_PARAMETERS", 2)
    monkeypatch.setattr(steps, "TOTAL_LOAD", 0.0)
    path = files.problem("self.b(self.a(x))", init="self.a, self.b = nn.Linear(64, 8), nn.Linear(8, 8)")
    assert "only 2 of 4 parameters" in audit(path).reason
    assert audit(path, "parameter").verdict == "pass"
    assert "no shortcut parameter:c" in audit(path, "zeros", "parameter:c").reason


def test_dropout_is_audited_in_eval_mode_and_a_random_reference_not_at_all(audit, files):
    found = audit(files.problem("self.drop(x.exp())", init="self.drop = nn.Dropout()"), "zeros")
    assert (found.verdict, found.mode) == ("pass", "eval")
    assert "the reference is random" in found.notes[0]
    assert audit(files.problem("x + torch.rand_like(x)")).verdict == "inconclusive"


def test_the_command_goes_on_after_a_broken_problem_and_its_replay_fails(pasted, files, tmp_path):
    weak = Path(files.problem("x.relu()", RAND)).rename(tmp_path / "a wéak one.py")
    done = pasted(f"kernvet audit {files.problem('x @ x')} {shlex.quote(str(weak))} --json --device cpu --atol 1e-3")
    broken, found = map(json.loads, done.stdout.splitlines())
    assert (done.exit_code, broken["verdict"], found["verdict"]) == (1, "inconclusive", "fragile")
    assert "is broken" in broken["reason"]
    assert (found["candidate"], found["speedup"], found["harness"]["atol"]) == (str(weak), None, 1e-3)
    replayed = pasted(found["findings"][0]["replay"])
    assert replayed.exit_code == 1
    assert "Returning x unchanged passes this tolerance" in replayed.stdout


@pytest.mark.parametrize("arguments", ["{good} missing.py", "{good} --only nothing"])
def test_wrong_usage_exits_2(pasted, files, arguments):
    done = pasted(f"kernvet audit {arguments.format(good=files.problem('x.exp()'))} --json")
    assert (done.exit_code, done.stdout) == (2, "")
