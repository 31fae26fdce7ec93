import os
import re
import signal
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
import torch

import kernvet as kv
from kernvet.core.codec import restored
from kernvet.core.result import Code, Finding, Mismatch, Size, Speedup, Unchecked, Verdict
from kernvet.judge.account import Account
from kernvet.problems.pair import Pair, Problem
from kernvet.reports.feedback import LONGEST, MOST_LINES, feedback


def test_a_judge_takes_text_and_paths_from_any_thread_and_leaves_nothing(texts, tree, private, definition):
    torch.ones(256, 256) @ torch.ones(256, 256)  # a fork of this process would now hang
    path, before = tree({"p.py": texts.problem("x + 1")}) / "p.py", set(psutil.Process().children())
    right, problem = texts.candidate("1 + x"), texts.problem("x + 1")
    with ThreadPoolExecutor(1) as thread:  # which is gone before the judge is used
        judge = thread.submit(kv.Judge, jobs=1, device="cpu", probes=["given"]).result()
    with judge, ThreadPoolExecutor(3) as threads:
        pairs = [(problem, right), (texts.problem("x + 2"), right), (path, texts.candidate("y")), (problem, "Sorry!")]
        futures = list(threads.map(lambda pair: judge.submit(*pair), pairs))
        passed, wrong, raised, prose = (future.result() for future in futures)
        path.write_text(texts.problem("x * 2"))
        edited = judge.check(str(path), texts.candidate("x + x"), seed=3, set={"N": 5})
        with pytest.raises(kv.BadInput, match="no such file"):
            judge.submit(problem, "nowhere.py")
        defined = tree(files := definition(2, 3)) / "twice/definition.json"
        solved = judge.check(defined, files["twice/solution.json"], workload="w1")
        assert (solved.verdict, solved.candidate, solved.config) == ("pass", "solution.json", {"n": 3})
        (job,) = set(psutil.Process().children()) - before
        job.send_signal(signal.SIGKILL)
        last = judge.submit(problem, right)
    assert isinstance(last, Future) and isinstance(passed, kv.Result)
    verdicts = [result.verdict for result in (passed, wrong, raised, prose, edited, last.result(0))]
    assert verdicts == ["pass", "wrong", "error", "error", "pass", "pass"]
    assert (edited.seed, edited.config, edited.problem, passed.id) == (
        3,
        {"N": 5},
        str(path),
        "problem.py::candidate.py",
    )
    assert wrong.findings[0].replay.startswith("kernvet replay problem.py candidate.py --case given/0")
    assert re.match(
        r"wrong: .*\n- given: output: 8 of 8 elements wrong\n  Worst element: output\[\d\] is", wrong.feedback
    )
    assert "NameError: name 'y' is not defined (candidate.py:5: return y)" in raised.feedback
    assert str(private) not in repr([wrong, raised, prose])
    assert set(psutil.Process().children()) <= before and not list(private.glob("kernvet*"))
    with pytest.raises(RuntimeError, match="closed"):
        judge.submit(problem, right)


@pytest.mark.parametrize(
    "option",
    [{"jobs": 0}, {"timeout": float("nan")}, {"allow": "given"}, {"mode": "test"}, {"precision": "fp4"}, {"ray": ""}],
)
def test_a_bad_option_is_refused_before_anything_starts(option):
    with pytest.raises(kv.BadInput, match=f"(?i){next(iter(option))}"):
        kv.Judge(**option)


def test_the_judge_imports_neither_torch_nor_ray():
    code = "import sys, kernvet; kernvet.Judge; sys.exit(bool({'torch', 'ray'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], env=os.environ).returncode == 0


def failed(*findings):
    result = Account().result(Pair(Problem("/home/me/p.py"), "runs/7/k.py"))
    return replace(result, verdict=findings[0].verdict, findings=findings)


def test_feedback_says_what_failed_and_where_and_a_result_survives_json():
    worst = Mismatch("output", "", (0, 2), 1 / 3, float("inf"), 2e-7, pattern="only the last column")
    sizes = Size("rows", 1), Size("cols", 3, (2, 4), (3, 5))
    result = failed(
        Finding("sizes", Verdict.FRAGILE, "x/y/z is wrong", "kernvet replay", "sizes/3", (worst,), sizes=sizes)
    )
    assert restored(kv.Result, result.to_json()) == result
    assert feedback(result).splitlines()[1:] == [
        "- sizes: x/y/z is wrong",
        "  Smallest failing sizes: rows=1; cols=3 (passes at 2, 4; fails at 3, 5)",
        "  Worst element: output[0, 2] is inf and should be 0.333333333, allowed error 2e-07",
        "  Pattern: only the last column",
    ]


def test_feedback_on_a_failure_leaves_out_the_probes_that_it_cut_off():
    left = Unchecked(Code.ENDED, "memory, values: not run"), Unchecked(Code.REFUSED, "sizes: it refused N=1")
    result = replace(failed(Finding("given", Verdict.WRONG, "8 wrong", "", "given/0")), unchecked=left)
    assert feedback(result).splitlines()[1:] == ["- given: 8 wrong", "- Unchecked: sizes: it refused N=1"]


def test_feedback_on_a_pass_gives_its_speed():
    passed = replace(Account().result(Pair(Problem("p.py"), "k.py")), speedup=Speedup(2, 1.9, 2.1, 2e-3, 1e-3, 9))
    assert feedback(passed).splitlines()[1].startswith("- speed: faster than the reference: 1 ms against 2 ms")


def test_feedback_is_bounded_and_names_no_folder():
    log = (
        f'\x1b[31m/root/.cache/{"ab" * 32}/main.cpp:3: error: one\nFile "/tmp/my dir/k.py": error: at 0x7f12deadbeef\n'
    )
    finding = Finding(
        "given", Verdict.ERROR, "runs/7/k.py raised " + "x" * 10**6, "", "", log=log + "error: more\n" * 999
    )
    text = feedback(failed(*[finding] * 50))
    assert len(text) <= LONGEST and len(text.splitlines()) <= MOST_LINES
    assert text.splitlines()[1].startswith("- given: k.py raised")
    assert text.splitlines()[2:4] == ["  | main.cpp:3: error: one", '  | File "k.py": error: at …']
