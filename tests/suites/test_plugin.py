import re
from xml.etree import ElementTree

import pytest

from kernvet.records.reader import Record

MIXED = """
    from kernels import FACTOR

    def kernel(x):
        match len(x):
            case 2: return x * 3
            case 3: os.kill(os.getpid(), 9)
            case 4: time.sleep(60)
            case 5: raise kv.Unsupported("five")
            case 6: return x * 3
            case 9: import torch_musa
        return x * FACTOR

    gated = suite("gated", space=kv.Space(n=10), cases=1, gates=kv.Gate(skip=lambda c: True, reason="later"))
    mixed = suite(
        "mixed",
        kernel=kernel,
        space=kv.Space(n=kv.Choice(range(1, 10))),
        probes="given",
        known=kv.Known(lambda c: c.n in (6, 7), reason="upstream"),
        gates=kv.Gate(skip=lambda c: c.n == 8, reason="eight"),
    )
"""


@pytest.fixture
def run_pytest(shell, write, tmp_path):
    write(MIXED, "tests/test_mixed.py")
    write("FACTOR = 2", "library/kernels.py")
    (tmp_path / "pytest.ini").write_text("[pytest]\npythonpath = library\n")
    options = "-p no:hypothesispytest --kernvet-device cpu --kernvet-timeout 2"
    return lambda more: shell(f"python -m pytest {options} {more}", tmp_path)


def outcomes(done):
    return {int(n): word for word, n in re.findall(r"^([A-Z]+) tests/\S+-n:(\d+)", done.stdout, re.MULTILINE)}


def test_each_verdict_is_one_item_under_xdist_and_then_last_failed(run_pytest, shell, tmp_path):
    done = run_pytest("-n 2 -rA --junitxml junit.xml --kernvet-record r.jsonl")
    failed = dict.fromkeys((2, 3, 4, 9, 10), "FAILED")
    assert outcomes(done) == failed | {1: "PASSED", 6: "XFAIL", 7: "XPASS"}, done.stdout + done.stderr
    junit = ElementTree.parse(tmp_path / "junit.xml").find("testsuite").attrib
    assert (junit["tests"], junit["failures"], junit["skipped"]) == ("10", "5", "3")
    for words in ("coverage 6 of 9 valid", "Cause 2 of 2", "a known failure now passes", "every case was skipped"):
        assert words in done.stdout
    record = Record(str(tmp_path / "r.jsonl"))
    told = ["pass", "wrong", "crash", "hang", "skipped", "known", "pass", "skipped", "inconclusive", "skipped"]
    assert {r["config"]["n"]: r["verdict"] for r in record.results()} == dict(enumerate(told, 1))
    assert (len(record.plan), len(record.causes), record.finished) == (10, 2, True)
    replay = re.search(r"""replay +(.*"n": 2.*)""", done.stdout)[1]
    assert shell(replay, tmp_path).returncode == 1

    again = "--kernvet-record r.jsonl --kernvet-overwrite"
    done = run_pytest(f"--lf -x -rA -k 'gated or n:1 or n:2 or n:3' --kernvet-allow-inconclusive {again}")
    assert set(Record(record.path).not_run.values()) == {"the run stopped at its first failure"}
    assert outcomes(done) in ({2: "FAILED"}, {3: "FAILED"})
    assert "1 failed, 1 skipped" in done.stdout


def test_what_was_not_shown_to_be_right_is_not_green(run_pytest):
    assert outcomes(run_pytest("-rA -k n:6 --runxfail")) == {6: "FAILED"}
    assert run_pytest("-k n:8").returncode == 1


def test_an_unrelated_run_imports_nothing(shell, tmp_path):
    (tmp_path / "test_plain.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    held = {name for name in sys.modules if name.partition('.')[0] in ('kernvet', 'torch', 'numpy')}\n"
        "    assert held == {'kernvet', 'kernvet.pytest_plugin'}\n"
    )
    done = shell("python -m pytest -q -W error -p no:hypothesispytest", tmp_path)
    assert (done.returncode, "kernvet" in done.stdout) == (0, False), done.stdout


def test_a_broken_suite_is_a_collection_error(shell, write, tmp_path):
    write("a = suite(space=kv.Space(n=kv.Int(1, 4)).where(lambda c: c.n > 9), cases=1)", "test_empty.py")
    done = shell("python -m pytest -q -p no:hypothesispytest", tmp_path)
    assert (done.returncode, "test_empty.py: doubling: " in done.stdout) == (2, True), done.stdout
