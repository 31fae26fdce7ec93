import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from click.testing import CliRunner

from kernvet.cli import main
from kernvet.records.reader import Record

# The last case waits for a file, so that a run cannot finish before it is stopped.
SUITES = """
    def kernel(x):
        while len(x) == 9 and not os.path.exists("go"):
            open("waiting", "w").close()
            time.sleep(0.05)
        return x * 2

    a = suite(space=kv.Space(n=kv.Choice(range(1, 7))), probes="given")
    b = suite("last", kernel=kernel, space=kv.Space(n=9), cases=1, probes="given")
"""
RUN = "kernvet run suites.py --device cpu"


def diff(base, new):
    done = CliRunner().invoke(main, ["diff", str(base), str(new), "--json"])
    return done.exit_code, json.loads(done.stdout)


def stopped(folder, name, sent, results, delay):
    """Signals a run `delay` after it has printed that many results. Returns the ids that it printed, and its errors."""
    command = [sys.executable, "-m", *RUN.split(), "--json", "--record", name]
    (folder / "waiting").unlink(missing_ok=True)
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        lines = [run.stdout.readline() for _ in range(results)]
        time.sleep(delay)
        while sent != signal.SIGKILL and not (folder / "waiting").exists() and run.poll() is None:
            time.sleep(0.05)  # a handled signal could fall between the writing of a result and its counting
        os.kill(run.pid, sent)
        lines += run.stdout.readlines()
        return [json.loads(line)["id"] for line in lines if line.endswith("\n")], run.stderr.read()


def test_a_run_killed_at_random_points_keeps_what_it_finished_and_is_not_green(write, shell, tmp_path):
    write(SUITES)
    assert shell(f"touch go && {RUN} --record base.jsonl && rm go", tmp_path).returncode == 0
    base, draws = tmp_path / "base.jsonl", random.Random(0)
    planned = list(Record(str(base)).plan)
    assert (len(planned), diff(base, base)[0]) == (7, 0)
    for at, sent in enumerate([signal.SIGKILL, signal.SIGTERM]):
        point = draws.randint(1, 5), draws.uniform(0, 0.1)
        printed, errors = stopped(tmp_path, f"{at}.jsonl", sent, *point)
        record = Record(str(tmp_path / f"{at}.jsonl"))
        kept, (code, found) = [result["id"] for result in record.results()], diff(base, record.path)
        assert kept[: len(printed)] == printed, point
        assert (code, found["not_run"]) == (3, planned[len(kept) :]), point
        assert record.ending == (None if sent == signal.SIGKILL else "interrupted"), point
    assert f"{7 - len(kept)} of 7 not run: the run was interrupted" in errors

    whole = base.read_bytes()  # a kill may also come in the middle of a line
    for size in draws.sample(range(whole.index(b"\n"), len(whole) - 1), 100):
        (cut := tmp_path / "cut.jsonl").write_bytes(whole[:size])
        assert diff(base, cut)[0] == 3, size


def test_first_failure_ends_a_suite_and_fail_fast_the_run(write, pasted, tmp_path):
    suites = write("a, b = (suite(name, kernel=lambda x: x * 3, probes='given') for name in 'ab')")
    path = str(tmp_path / "r.jsonl")
    done = pasted(f"kernvet run {suites} --first-failure --record {path}")
    assert list(Record(path).not_run.values()) == ["--first-failure ended its suite"] * 6, done.stderr
    before = Path(path).read_bytes()
    refused = pasted(f"kernvet run {suites} --record {path}")
    assert (refused.exit_code, "add --overwrite" in refused.stderr, Path(path).read_bytes()) == (2, True, before)
    done = pasted(f"kernvet run {suites} --fail-fast --record {path} --overwrite")
    assert (done.exit_code, Record(path).ending, len(Record(path).judged)) == (1, "fail-fast", 1)
    assert "7 of 8 not run: the run stopped at its first failure" in done.stderr


def test_pytest_records_marks_and_what_it_could_not_collect(write, shell, tmp_path):
    write("import pytest\npytestmark = pytest.mark.skip(reason='later')\na = suite()", "test_marked.py")
    write("raise ImportError('no kernels')", "test_broken.py")
    command = "python -m pytest -q -p no:hypothesispytest --continue-on-collection-errors --kernvet-record r.jsonl"
    done = shell(command, tmp_path)
    record = Record(str(tmp_path / "r.jsonl"))
    assert [(r["verdict"], r["reason"]) for r in record.results()] == [("skipped", "later")] * 4, done.stdout
    assert (record.ending, record.end["message"]) == ("error", "pytest could not collect test_broken.py")
    refused = shell(command, tmp_path)
    assert (refused.returncode, "add --kernvet-overwrite" in refused.stderr) == (4, True), refused.stderr


def test_the_recipe_for_a_pull_request_fails_on_the_new_failure_alone(write, shell, tmp_path, root):
    def commit(wrong_at):
        kernel = f"kernel=lambda x: x * (3 if len(x) in {wrong_at} else 2)"
        write(f"a = suite({kernel}, space=kv.Space(n=kv.Choice([1, 2])), probes='given')")
        git = "git -c user.name=test -c user.email=test@example.com"
        assert shell(f"git init -q && git add suites.py && {git} commit -qm change", tmp_path).returncode == 0

    commit([1])
    shell("git update-ref refs/remotes/origin/main HEAD", tmp_path)
    commit([1, 2])
    recipe = re.search(r"^set -e\n[^`]*", (root / "docs" / "guide" / "7-ci.md").read_text(), re.MULTILINE)[0]
    done = shell(f"export TMPDIR='{tmp_path}'\n{recipe}", tmp_path)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "FAIL  1 new, 0 fixed, 1 still failing, 0 not run")
    assert shell("git rev-parse --short origin/main", tmp_path).stdout.strip() in done.stdout
