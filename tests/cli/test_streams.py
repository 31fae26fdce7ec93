"""What the shell may do to a command: few file descriptors, a reader that goes away, and closed standard streams."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from kernvet.records.reader import Record

GOLDEN = Path(__file__).parents[1] / "records" / "golden"
PAIR = "files/double/problem.py files/double/right.py"
NEW_FAILURE = "diff skip.jsonl check.jsonl"  # exits 1


def run(line, before="", stdout=subprocess.PIPE):
    command = ["bash", "-c", f'{before} exec "$0" -m kernvet {line}', sys.executable]
    return subprocess.run(command, cwd=GOLDEN, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=300)


@pytest.fixture
def unread():
    """A pipe whose reader has gone."""
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


def test_64_descriptors_are_enough_for_every_probe():
    done = run(f"check {PAIR} files/double/wrong.py --no-timing --json", "ulimit -n 64;")
    assert [json.loads(line)["verdict"] for line in done.stdout.splitlines()] == ["pass", "wrong"], done.stderr
    assert done.returncode == 1


@pytest.mark.parametrize("line", [f"check {PAIR}", "batch files"])
def test_too_few_descriptors_are_named_and_blame_no_kernel(line):
    done = run(line, "ulimit -n 24;")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert "too few file descriptors: the limit is 24" in done.stderr and "ulimit -n" in done.stderr


@pytest.mark.parametrize("line", ["--help", NEW_FAILURE, f"{NEW_FAILURE} --json", "report check.jsonl --junit -"])
def test_a_closed_pipe_ends_a_command_in_silence(line, unread):
    done = run(line, stdout=unread)
    assert (done.returncode, done.stderr) == (141, "")


def test_a_closed_pipe_interrupts_a_run(unread, tmp_path):
    done = run(f"check {PAIR} files/double/wrong.py --probe given --record {tmp_path}/run.jsonl", stdout=unread)
    record = Record(f"{tmp_path}/run.jsonl")
    assert (done.returncode, record.ending, len(record.judged), len(record.not_run)) == (141, "interrupted", 1, 1)
    assert "Traceback" not in done.stderr


def test_closed_streams_and_a_low_soft_limit_change_no_verdict(tmp_path):
    done = run(f"check {PAIR} --probe given --record {tmp_path}/run.jsonl <&- >&- 2>&-", "ulimit -Sn 24;")
    (result,) = Record(f"{tmp_path}/run.jsonl").results()
    assert (done.returncode, result["verdict"]) == (0, "pass")


@pytest.mark.parametrize(
    ("line", "code"), [(f"{NEW_FAILURE} >&-", 1), ("report check.jsonl --junit - >&- 2>&-", 0), ("score none 2>&-", 2)]
)
def test_a_closed_stream_keeps_the_exit_code_and_sends_nothing_to_the_other(line, code):
    done = run(line)
    assert (done.returncode, done.stdout, done.stderr) == (code, "", "")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_no_new_failure():
    done = run(f"{NEW_FAILURE} >/dev/full")
    assert (done.returncode, "No space left on device" in done.stderr) == (2, True)
