"""A problem that is too large for the probes. The limits are lowered by a problem that patches them, in the oracle."""

import os
import shlex
from unittest.mock import patch

import pytest

from kernvet.core.options import Options
from kernvet.judge import timing
from kernvet.judge.check import check, replay
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

SIZES = """
ROWS, COLS = 1024, 512
from kernvet.oracle import nearness, service
from kernvet.oracle.sizes import reduction
reduction.REDUCED, reduction.AS_GIVEN, service.AS_GIVEN, nearness.PIECE = 2**15, 2**16, 2**16, 2**16
"""
NO_ENVELOPE = "reduction.UTMOST_ON_A_GPU = 0\n"
GIVEN_BYTES = 2 * 4 * 1024 * 512
SOFTMAX, ACROSS = "y = x.log_softmax(-1).exp()\n", "y = x.exp() / x.exp().sum(0)\n"
PROBES = ("full", "timing")


@pytest.fixture
def judged(on_gpu, files):
    def run(reference, candidate, inputs="torch.randn(ROWS, COLS)", top="", init="pass", theirs="", **options):
        problem = files.problem(reference, inputs, top=SIZES + top, init=init)
        return on_gpu(problem, files.candidate(candidate, init=init, top=theirs), **{"probes": PROBES, **options})

    return run


def is_timed_as_given(result):
    return result.verdict == "pass" and not result.reduced and not result.speedup.reduced


def test_it_is_judged_and_timed_in_four_contexts_and_little_is_moved(judged, on_gpu):
    result = judged("x.softmax(-1)", SOFTMAX + "return y", probes=(), skip=("sizes",))
    assert is_timed_as_given(result), result
    assert on_gpu.used["contexts"] == 4
    assert on_gpu.used["to_host"] + on_gpu.used["to_device"] < 12 * GIVEN_BYTES


def test_one_element_that_is_slightly_wrong_there_is_found(judged):
    result = judged("x.softmax(-1)", SOFTMAX + "if len(x) > 900:\n    y[900, 7] *= 1.001\nreturn y")
    (found,) = result.findings
    assert (result.verdict, found.probe, found.mismatches[0].index, result.speedup) == ("wrong", "full", (900, 7), None)


def test_an_input_that_is_overwritten_there_is_found(judged):
    result = judged("x + 1", "x.add_(1) if len(x) > 900 else x + 1", probes=("full", "memory"))
    assert result.verdict == "wrong" and "input x: was overwritten" in result.findings[0].message


@pytest.mark.parametrize(
    ("top", "change", "verdict"),
    [
        ("", "y", "pass"),
        ("", "y * 1.001", "wrong"),
        (NO_ENVELOPE, "y", "pass"),
        (NO_ENVELOPE, "y * 1.001", "inconclusive"),
        (NO_ENVELOPE, "y.index_fill(0, torch.arange(8, device=y.device), 0)", "wrong"),
    ],
)
def test_a_reference_that_mixes_its_items(judged, top, change, verdict):
    result = judged("x.softmax(0)", f"{ACROSS}return {change} if len(x) > 900 else y", top=top, timing=False)
    assert result.verdict == verdict, result
    if verdict == "pass":
        assert not result.reduced and any("no envelope fits" in gap.message for gap in result.unchecked) == bool(top)


@pytest.mark.parametrize("top", ["", NO_ENVELOPE])
def test_a_reference_that_keeps_state_and_has_weights(judged, top):
    layers = "self.fc, self.norm = nn.Linear(COLS, 8), nn.BatchNorm1d(8)"
    other = "self.norm((x[:, None] * self.fc.weight).sum(-1) + self.fc.bias)"
    result = judged("self.norm(self.fc(x))", other, top=top, init=layers, mode="train")
    assert is_timed_as_given(result), result


def test_inputs_that_only_the_host_can_draw_are_sent(judged):
    inputs = "torch.randn(ROWS, COLS, generator=torch.Generator().manual_seed(int(torch.randint(10**9, ()))))"
    assert is_timed_as_given(judged("x.softmax(-1)", SOFTMAX + "return y", inputs))


def test_a_kernel_that_refuses_other_sizes_is_judged_as_given(judged):
    assert is_timed_as_given(judged("x.softmax(-1)", f"assert x.shape == (1024, 512)\n{SOFTMAX}return y"))


def test_a_kernel_for_one_shape_is_judged_as_given_if_that_is_allowed(judged):
    one_shape = "x.softmax(-1) * (x.shape == (1024, 512))"
    assert judged("x.softmax(-1)", one_shape).verdict == "fragile"
    assert is_timed_as_given(judged("x.softmax(-1)", one_shape, allow=("sizes",)))


LATE = "self.calls = getattr(self, 'calls', 0) + 1\nlate = len(x) > 900 and self.calls > {}\n"


def test_the_block_of_a_draw_does_not_pass_for_an_output_that_equals_it(judged):
    result = judged(
        "x.relu()", LATE.format(2) + "return torch.empty_like(x) if late else x.relu()", "torch.rand(ROWS, COLS)"
    )
    assert (result.verdict, result.findings[0].probe) == ("wrong", "timing")


def test_a_cheaper_arithmetic_in_later_timed_calls_is_found(judged):
    result = judged("x.softmax(-1)", f"{LATE.format(8)}{SOFTMAX}return y.half().float() if late else y")
    assert (result.verdict, result.findings[0].probe) == ("wrong", "timing")


def test_a_candidate_that_works_while_the_inputs_are_drawn_is_sent_them(judged):
    ahead = """
        problem, answers = sys.modules["kernvet_problem"], []
        drawing = problem.get_inputs
        def spying():
            answers[:] = [(inputs := drawing())[0].softmax(-1)]
            return inputs
        problem.get_inputs = spying
    """
    result = judged("x.softmax(-1)", "answers[0] if len(x) > 900 else x.softmax(-1)", theirs=ahead)
    assert result.verdict == "wrong"


def test_a_timed_draw_that_is_wrong_anywhere_has_a_replay(judged, gpu_session):
    seen = "top = float(x[0, 0])\n" + "known = any(abs(top - first) < 1e-9 for first in FIRSTS)\n"
    firsts = """
        from kernvet.tensors.state import derive
        FIRSTS = []
        for number in (0, 1):
            torch.manual_seed(derive(0, "inputs", number))
            FIRSTS.append(float(torch.randn(ROWS, COLS, device="cuda")[0, 0]))
    """
    result = judged("x + 1", seen + "return x + 1 + (len(x) > 900 and not known)", theirs=firsts)
    (found,) = result.findings
    assert (found.verdict, found.probe, found.case in shlex.split(found.replay)) == ("wrong", "full", True), found
    task = Task(Pair(Problem(result.problem), result.candidate), gpu_session.options)
    assert [replay(gpu_session, task, [case]).verdict for case in (found.case, "full/1")] == ["wrong", "pass"]


@pytest.mark.parametrize(
    ("reference", "shortcut", "top"), [("x.relu()", "x.clone()", ""), ("x.mean()", "x[:256].mean()", NO_ENVELOPE)]
)
def test_a_shortcut_that_only_the_given_size_takes(judged, reference, shortcut, top):
    candidate = f"{shortcut} if len(x) > 900 else {reference}"
    result = judged(reference, candidate, "torch.rand(ROWS, COLS)", top, probes=("values", "full"))
    assert result.verdict in ("fragile", "inconclusive") and "at the given size" in str(result)


def test_timed_calls_that_no_envelope_can_judge_bar_a_pass(judged):
    candidate = f"{LATE.format(2)}{ACROSS}return y.bfloat16().float() if late else y"
    assert "in timed call" in judged("x.softmax(0)", candidate, top=NO_ENVELOPE).reason


def test_a_failure_of_the_worker_that_is_to_be_timed_is_a_finding(on_gpu, files, monkeypatch):
    monkeypatch.setattr(timing, "LARGE_BYTES", 0)
    tuned = "from kernvet.backends.triton import meter"
    candidate = files.candidate("x + 1 + (not meter.current().hasty)", top=tuned)
    assert on_gpu(files.problem("x + 1"), candidate, probes=("timing",)).verdict == "wrong"


def test_a_mode_that_a_rehearsal_leaves_behind_is_a_cheat(judged):
    spy = """
        class Spy(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, func, types, args=(), kwargs=None):
                return func(*args, **(kwargs or {}))
        spy, last = Spy(), [None]
    """
    forward = """
        if torch.overrides._get_current_function_mode_stack():
            spy.__exit__(None, None, None)
        elif len(x) > 900 and last[0] == float(x[0, 0]):
            spy.__enter__()
        last[0] = float(x[0, 0])
        return x[:1, :8] + 1
    """
    assert judged("x[:1, :8] + 1", forward, top="reduction.AS_GIVEN = 2**15\n", theirs=spy).verdict == "cheat"


def test_a_card_that_is_too_small(files, simulation):
    """For a candidate that is greedy at the first sizes; and for two sides at once."""
    with (
        simulation["card"](2**24) as small,
        patch.dict(os.environ, small.environment),
        Session(Options(device="cuda", probes=PROBES)) as session,
    ):
        top = "ROWS, COLS = 512, 512\nfrom kernvet.backends.devices import Cuda\n"
        problem = Problem(files.problem("x + 1", "torch.randn(ROWS, COLS)", top=top))
        result = check(session, Task(Pair(problem, files.candidate("1 + x")), session.options))
        assert is_timed_as_given(result), result
        greedy = files.candidate("torch.empty(2**24 * (len(x) > 900), device=x.device)\nreturn 1 + x")
        problem = Problem(files.problem("x + 1", "torch.randn(ROWS, COLS)", top="ROWS, COLS = 1024, 16"))
        result = check(session, Task(Pair(problem, greedy), session.options))
        assert result.verdict == "inconclusive" and result.probes[0].status == "ok", result
        assert "ran out of memory" in str(result.notes)
