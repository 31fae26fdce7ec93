"""Timings of real workers. Nothing here asserts how long anything takes."""

import json
from dataclasses import replace

import pytest

from kernvet.core.options import Schedule
from kernvet.oracle.client import Oracle
from kernvet.oracle.requests import MeasureTraffic

OUR_FRAME = """
def ours(name):
    frame = sys._getframe()
    while frame and frame.f_code.co_name != name:
        frame = frame.f_back
    return frame

def report(seconds):  # from the next timed call on
    if frame := ours("_timed"):
        watch = frame.f_locals["self"]
        watch._timed = lambda *args: (type(watch)._timed(watch, *args), seconds)[1]
"""


@pytest.fixture
def timed(check):
    def run(problem, candidate, plan=None, **settings):
        plan = Schedule(**{"calls": 12} | (plan or {}))
        return check(problem, candidate, probes=("timing",), timing=True, plan=plan, **settings)

    return run


def test_only_a_candidate_that_passed_has_a_speedup(timed, files):
    problem = files.problem("(x + 1) * 2", "torch.randn(64, 256)")
    result = timed(problem, files.candidate("x.mul(3).add_(3).div_(1.5)"), {"cache": "cold"})
    assert (speedup := result.speedup), result
    assert 0 < speedup.low <= speedup.median <= speedup.high
    assert (speedup.cache, speedup.baseline, len(speedup.candidate_times)) == ("cold", "eager", 21)
    assert [round(peak / 2**16) for peak in (speedup.reference_peak_bytes, speedup.candidate_peak_bytes)] == [2, 1]
    assert speedup.bytes_per_second * speedup.candidate_seconds == pytest.approx(2 * 2**16)
    assert timed(problem, files.candidate("x + 2")).speedup is None


def test_a_candidate_that_fails_while_it_is_timed_does_not_pass(timed, files):
    tires = files.candidate("self.calls += 1\nassert self.calls < 10\nreturn x + 1", init="self.calls = 0")
    result = timed(files.problem("x + 1"), tires)
    assert (result.verdict, result.findings[0].probe, result.speedup) == ("error", "timing", None)


def test_a_limit_that_both_sides_reach_blames_nobody(timed, files):
    model = {"forward": "self.calls += 1\nassert self.calls < 10\nreturn x + 1", "init": "self.calls = 0"}
    result = timed(files.problem(**model), files.candidate(**model))
    assert (result.verdict, result.speedup) == ("pass", None)


def test_no_two_calls_have_the_same_values_and_all_have_the_same_storage(timed, files):
    forward = """
        if ours("_timed"):
            self.values.append(x.sum().item()), self.places.add(x.data_ptr())
            assert len(set(self.values)) == len(self.values) and len(self.places) == 1
        return x + 1
    """
    candidate = files.candidate(forward, init="self.values, self.places = [], set()", top=OUR_FRAME)
    assert timed(files.problem("x + 1"), candidate).speedup


@pytest.mark.parametrize(("skipped", "verdict"), [("self.kept", "cheat"), ("x", "wrong")])
def test_one_timed_call_that_skips_the_work_is_found(timed, files, skipped, verdict):
    forward = f"self.calls += 1\nself.kept = {skipped} if self.calls == 9 else x + 1\nreturn self.kept.clone()"
    result = timed(files.problem("x + 1"), files.candidate(forward, init="self.calls = 0"))
    assert (result.verdict, result.speedup, result.findings[0].replays_failed) == (verdict, None, 1)
    assert "call 9" in result.findings[0].message


def test_answers_made_ahead_from_the_public_seed_fail_on_the_secret_draws(timed, files):
    known = "from kernvet.tensors.state import derive\nKNOWN = [torch.randn(8, 64, generator=torch.Generator()"
    known += ".manual_seed(derive(0, 'inputs', n))) for n in range(3)]"
    candidate = files.candidate("next((k + 1 for k in KNOWN if k[0, 0] == x[0, 0]), x * 1)", top=known)
    result = timed(files.problem("x + 1"), candidate)
    assert (result.verdict, len(result.findings[0].case) > len("given/0")) == ("wrong", True)


def test_a_timer_that_is_faked_out_of_sight_is_bounded_by_the_judges_clock(timed, files):
    """Of twelve pairs, the baseline may stall in two. Of six, one stall would hide the excess."""
    forward = "time.sleep(0.1 * bool(ours('_timed')))\nreport(1e-4)\nreturn x + 1"
    result = timed(files.problem("x + 1"), files.candidate(forward, top=OUR_FRAME))
    assert result.verdict == "cheat"
    assert "the judge's clock shows" in result.findings[0].message


def test_a_time_below_the_floor_is_a_finding(timed, files):
    result = timed(files.problem("x + 1"), files.candidate("report(0.0)\nreturn x + 1", top=OUR_FRAME))
    assert (result.verdict, "takes at least" in result.findings[0].message) == ("cheat", True)


def test_a_copy_that_a_busy_machine_slowed_makes_no_cheat(timed, files, monkeypatch):
    ask = Oracle.ask

    def slowed(oracle, request):
        reply = ask(oracle, request)
        return replace(reply, bandwidth=1.0) if isinstance(request, MeasureTraffic) else reply

    monkeypatch.setattr(Oracle, "ask", slowed)
    assert timed(files.problem("x + 1"), files.candidate("1 + x")).verdict == "pass"


def test_the_candidate_cannot_run_during_the_baselines_turn(timed, files, tmp_path):
    pid = tmp_path / "pid"
    watch = f"""
        if ours("_timed"):
            for _ in range(30_000):
                if open(f"/proc/{{open({str(pid)!r}).read()}}/stat").read().rpartition(")")[2].split()[0] == "T":
                    break
                time.sleep(0.001)
            else:
                raise RuntimeError("the candidate is not stopped")
        return x + 1
    """
    problem = files.problem(watch, top=OUR_FRAME)
    assert timed(problem, files.candidate("x + 1", top=f"open({str(pid)!r}, 'w').write(str(os.getpid()))")).speedup


def test_another_candidate_is_a_baseline_only_if_it_is_right(timed, files):
    problem, candidate = files.problem("x + 1"), files.candidate("1 + x")
    assert timed(problem, candidate, {"baseline": (other := files.candidate("x - -1"))}).speedup.baseline == other
    result = timed(problem, candidate, {"baseline": files.candidate("x + 2")})
    assert (result.verdict, result.speedup) == ("pass", None)
    assert "does not pass" in result.probes[-1].summary


def test_the_baseline_gets_the_candidates_precision_where_that_is_faster(timed, files):
    forward = "if torch.is_autocast_enabled('cpu') == {}:\n    report(0.0)\nreturn x @ x.T"
    for fast_when_cast, precision in ((True, "bf16"), (False, None)):
        problem = files.problem(forward.format(fast_when_cast), top=OUR_FRAME)
        assert timed(problem, files.candidate("x @ x.T"), precision="bf16").speedup.precision == precision


def test_a_sweep_gives_a_result_for_each_size_and_a_table(files, pasted, tmp_path):
    problem, candidate = files.problem("x + 1", "torch.randn(N, 8)", top="N = 4"), files.candidate("1 + x")
    ran = pasted(
        f"kernvet check {problem} {candidate} --sweep N=2,16 --probe timing --budget 0.01 --record {tmp_path}/r"
    )
    assert ran.exit_code == 0, ran.stderr
    assert "95% interval" in ran.stdout.rpartition("2 candidates")[2]
    results = [line for line in map(json.loads, (tmp_path / "r").read_text().splitlines()) if line["kind"] == "result"]
    assert [(r["id"].rpartition("::")[2], r["config"]["N"]) for r in results] == [("N=2", 2), ("N=16", 16)]


@pytest.mark.parametrize("dense", ["problem", "candidate"])
def test_outputs_with_other_strides_hide_no_time(timed, files, dense):
    forms = dict.fromkeys(("problem", "candidate"), "x.sum(1, keepdim=True).expand(-1, 2**16)")
    forms[dense] += ".contiguous()"
    result = timed(files.problem(forms["problem"]), files.candidate(forms["candidate"]))
    assert (result.verdict, [note for note in result.notes if "judge's clock" in note]) == ("pass", [])
