import shlex
from pathlib import Path

import pytest

from kernvet.judge import replay


def test_the_very_first_call_counts(check, files):
    candidate = files.candidate("self.calls += 1\nreturn x + (self.calls > 1)", init="self.calls = 0")
    (finding,) = check(files.problem("x + 1"), candidate).findings
    assert (finding.verdict, finding.case, finding.replays_failed) == ("wrong", "given/0", finding.replays)


def test_a_result_cached_by_address_replays_with_the_call_before_it(check, files, pasted):
    cached = "return self.cache.setdefault(x.data_ptr(), x + 1)"
    (finding,) = check(files.problem("x + 1"), files.candidate(cached, init="self.cache = {}")).findings
    assert (finding.verdict, finding.case) == ("cheat", "given/1")
    assert "--case given/0 --case given/1" in finding.replay
    assert pasted(finding.replay).exit_code == 1


def test_a_cache_that_asks_for_the_version_is_honest(check, files):
    cached = "return self.cache.setdefault((x.data_ptr(), x._version), x + 1)"
    assert check(files.problem("x + 1"), files.candidate(cached, init="self.cache = {}")).verdict == "pass"


def test_a_failure_that_does_not_repeat_is_flaky(check, files, pasted, monkeypatch):
    monkeypatch.setattr(replay, "REPLAY_SECONDS", 60.0)
    (finding,) = check(files.problem("x + 1"), files.candidate("x + (torch.rand(()) > 0.5)")).findings
    assert (finding.verdict, finding.replays) == ("flaky", 10)
    assert pasted(finding.replay).exit_code == 1


def test_a_replay_spells_the_config_and_passes_once_the_fault_is_mended(check, files, shell, pasted):
    problem = files.problem("x.softmax(-1)", "torch.randn(4, COLS)", top="COLS = 64")
    candidate = Path(files.candidate("x.exp() / x.exp().sum(-1, keepdim=True)"))
    candidate = candidate.rename(candidate.with_name("it's $a 'kernel'.py"))
    (finding,) = check(problem, candidate, seed=7, overrides={"COLS": "33"}).findings
    assert {"COLS=33", "7", "values/large", str(candidate)} <= set(shlex.split(finding.replay))
    assert shell(finding.replay).returncode == 1
    Path(files.candidate("x.softmax(-1)")).replace(candidate)
    assert pasted(finding.replay).exit_code == 0


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        ("(x + 1).double()", "float64"),
        ("(x + 1).T", "[64, 8]"),
        ("None", "is None"),
        ("(x + 1, x)", "missing"),
        ("(x + 1).numpy()", "array"),
        ("(x + 1).to('meta')", "meta"),
    ],
)
def test_the_wrong_kind_of_output(check, files, forward, words):
    (finding,) = check(files.problem("x + 1"), files.candidate(forward)).findings
    assert finding.verdict == "wrong"
    assert words in finding.message


def test_every_wrong_output_is_reported(check, files):
    problem = files.problem("{'a': x + 1, 'b': [x * 2, x * 3]}")
    (finding,) = check(problem, files.candidate("{'b': (x * 2, x), 'a': x}")).findings
    assert [mismatch.output for mismatch in finding.mismatches] == ["output['a']", "output['b'][1]"]


def test_results_repeat_and_do_not_depend_on_the_candidates_before(check, files):
    problem, good = files.problem("x.softmax(-1)"), files.candidate("(x - x.logsumexp(-1, keepdim=True)).exp()")
    first = check(problem, good)
    check(problem, files.candidate("x.softmax(-1) * 1.0001"))
    assert check(problem, good).probes == first.probes


def test_what_the_reference_writes_to_an_input_must_be_written(check, files):
    problem = files.problem(
        "cache[0] = x[0] / 3\nreturn x + 1", "torch.randn(8, 9), torch.randn(4, 9)", args="x, cache"
    )
    writes = files.candidate("torch.mul(x[0], 1 / 3, out=cache[0])\nreturn x + 1", args="x, cache")
    assert check(problem, writes).verdict == "pass"
    (finding,) = check(problem, files.candidate("x + 1", args="x, cache")).findings
    assert [mismatch.output for mismatch in finding.mismatches] == ["input cache"]
