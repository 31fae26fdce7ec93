"""Real jobs: a batch through a kill, and one job's conduct."""

import fcntl
import json
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from kernvet.batch import job
from kernvet.batch.job import BROKEN_TRIES
from kernvet.core.options import Schedule
from kernvet.problems.pair import Pair, Problem
from kernvet.records.reader import Record


def test_a_killed_batch_leaves_nothing_and_its_resume_repeats_nothing(tree, texts, private, tmp_path):
    mark, waits = f"open({str(tmp_path / 'ran')!r}, 'a').write(__file__[-4])", tmp_path / "waits"
    stall = f"if not os.path.exists({str(waits)!r}): open({str(waits)!r}, 'w').close(); time.sleep(987)"
    files = {"1 é/problem.py": texts.problem("x + 1"), "1 é/a.py": texts.candidate("1 + x", mark)}
    files |= {"1 é/b.py": texts.candidate("x + 1", stall), "1 é/c.py": texts.candidate("os.abort()")}
    tree(files | {"2/problem.py": "def broken(:", "2/d.py": texts.candidate("x")})
    command = [sys.executable, "-m", "kernvet", "batch", "tree", "--json", "--probe", "given", "--record", "run.jsonl"]
    command.append("--no-sandbox")  # its candidates tell by files how far they have come
    with subprocess.Popen([*command, "--jobs", "1"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as killed:
        first = json.loads(killed.stdout.readline())
        while not waits.exists() and killed.poll() is None:
            time.sleep(0.05)
        family = psutil.Process(killed.pid).children(recursive=True)
        killed.kill()
    left = family
    while left := [process for process in left if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]:
        assert time.time() - waits.stat().st_mtime < 60, left
        time.sleep(0.05)
    (tmp_path / "ran").unlink()

    done = subprocess.run([*command, "--jobs", "2", "--resume"], cwd=tmp_path, capture_output=True, text=True)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    verdicts = sorted((Path(result["candidate"]).stem, result["verdict"]) for result in results)
    assert verdicts == [("a", "pass"), ("b", "pass"), ("c", "crash"), ("d", "inconclusive")]
    assert (done.returncode, results[0], first["id"]) == (1, first, "tree/1 é/problem.py::tree/1 é/a.py")
    assert "4 candidates: 1 crash, 1 inconclusive, 2 pass · 1 from the record" in done.stderr
    assert list(Record(str(tmp_path / "run.jsonl")).results()) == results
    assert not (tmp_path / "ran").exists() and not list(private.glob("kernvet*"))


@pytest.fixture
def desk(session, monkeypatch, tmp_path):
    def lent(options, progress, alone, jobs):
        for name, value in {"options": options, "progress": progress, "alone": alone}.items():
            monkeypatch.setattr(session, name, value)
        return session

    monkeypatch.setattr(job, "Session", lent)
    (tmp_path / "locks").mkdir()
    desk = job.Desk(job.Opening(replace(session.options, probes=("timing",)), str(tmp_path / "locks")))
    assert desk.start(job.Start(judges=True)) == job.Started("cpu", 1, None)
    return desk


def judge(desk, problem, candidate):
    reply = desk.judge(job.Judge(Pair(Problem(problem), candidate)))
    return reply.how if isinstance(reply, job.Dead) else reply


def test_a_timing_holds_the_device_and_a_probe_shares_it(desk, files, tmp_path):
    desk.session.options = replace(desk.session.options, timing=True, plan=Schedule(budget=0.05))
    lock = next(path for path in (tmp_path / "locks").iterdir() if path.name.endswith("cpu"))
    look = f"""
        import fcntl
        def can(kind):
            try:
                return not fcntl.flock(open({str(lock)!r}), kind | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
        open({str(tmp_path / "seen")!r}, "a").write(f"{{can({fcntl.LOCK_SH})}},{{can({fcntl.LOCK_EX})}} ")
    """
    result = judge(desk, files.problem("x + 1"), files.candidate("1 + x", top=look))
    seen = (tmp_path / "seen").read_text().split()
    assert (result.verdict, seen[0], seen[-1]) == ("pass", "True,False", "False,False")
    assert result.speedup.low <= result.speedup.high


def test_a_broken_problem_is_not_loaded_for_every_candidate_and_is_once_mended(desk, files, tmp_path):
    loads = tmp_path / "loads"
    problem, right = files.problem("x", f"open({str(loads)!r}, 'a').write('.') / 0"), files.candidate("x + 1")
    for _ in range(BROKEN_TRIES):
        judge(desk, problem, right)
    before, result = loads.read_text(), judge(desk, problem, right)
    assert (result.verdict, loads.read_text()) == ("inconclusive", before)
    assert "ZeroDivisionError" in result.reason
    Path(problem).write_text(Path(files.problem("x + 1")).read_text())
    assert judge(desk, problem, right).verdict == "pass"


def test_a_fault_of_ours_or_of_the_device_is_not_the_candidates(desk, files, monkeypatch):
    pair = files.problem("x + 1"), files.candidate("x + 1")
    assert desk.session.device_fault() == ""
    monkeypatch.setattr(job, "check", lambda session, task: {}["ours"])
    result = judge(desk, *pair)
    assert (
        result.verdict == "inconclusive"
        and result.reason.startswith("kernvet could not finish")
        and "KeyError" in result.reason
    )
    monkeypatch.setattr(type(desk.session), "device", "cuda")
    monkeypatch.setattr(desk.session, "device_fault", lambda: "it fell off the bus")
    assert judge(desk, *pair).endswith("stopped working: it fell off the bus")


def test_a_worker_that_is_killed_once_is_not_blamed_and_one_that_kills_itself_is(desk, files, tmp_path):
    mark, kill = repr(str(tmp_path / "killed")), "os.kill(os.getpid(), 9)"
    once = f"import os\nif not os.path.exists({mark}): open({mark}, 'w').close(); {kill}"
    result = judge(desk, files.problem("x + 1"), files.candidate("x + 1", top=once))
    assert result.verdict == "pass" and "judged twice" in result.notes[-1]
    assert judge(desk, files.problem("x + 1"), files.candidate(kill, top="import os")).verdict == "crash"


def test_building_ahead_imports_the_candidate_at_low_priority_and_calls_nothing(desk, files, tmp_path):
    seen = f"open({str(tmp_path / 'seen')!r}, 'a').write"
    top = f"import torch.utils.cpp_extension as e\n{seen}(f'{{os.nice(0)}} {{hasattr(e.load, \"__wrapped__\")}}')"
    desk.build(job.Build(Pair(Problem(files.problem("x")), files.candidate(f"{seen}('called')", top=top))))
    assert (tmp_path / "seen").read_text() == "19 True"


@pytest.mark.gpu
def test_every_gpu_judges(files):
    import torch

    import kernvet as kv

    problem, candidate = files.problem("x + 1"), files.candidate("(1 + x).to('cuda:0')")
    with closing(kv.Judge(device="cuda")) as judge:
        futures = [judge.submit(problem, candidate) for _ in range(2 * torch.cuda.device_count())]
    assert {(future.result().verdict, bool(future.result().speedup)) for future in futures} == {("pass", True)}
