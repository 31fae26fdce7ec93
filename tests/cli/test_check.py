import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest

from kernvet.records.reader import Record


def test_json_is_one_result_a_line_in_order_whatever_the_files_print(files, shell):
    noisy = "print('noise'); os.write(1, b'noise')"
    problem = files.problem("x + 1", "torch.randn(N)", top=f"N = 8\n{noisy}")
    paths = [files.candidate(forward, top=noisy) for forward in ("x + 2", "1 + x")]
    done = shell(f"kernvet check {problem} {' '.join(paths)} --json --set N=5 --budget 0.1")
    wrong, right = map(json.loads, done.stdout.splitlines())
    assert done.returncode == 1
    assert [(r["candidate"], r["verdict"], r["config"]) for r in (wrong, right)] == [
        (paths[0], "wrong", {"N": 5}),
        (paths[1], "pass", {"N": 5}),
    ]
    assert {"probe", "message", "replay"} <= set(wrong["findings"][0])
    assert (wrong["speedup"], right["findings"], right["id"]) == (None, [], f"{problem}::{paths[1]}")
    assert isinstance(right["notes"], list)
    assert {"median", "low", "high"} <= set(right["speedup"])


def test_fail_fast_ends_the_run_and_its_record_says_what_was_left(files, pasted, tmp_path):
    problem, wrong, right = files.problem("x + 1"), files.candidate("x + 2"), files.candidate("1 + x")
    done = pasted(f"kernvet check {problem} {wrong} {right} --json --fail-fast --seed 4 --record {tmp_path}/r.jsonl")
    record = Record(f"{tmp_path}/r.jsonl")
    assert (done.exit_code, list(record.results())) == (1, [json.loads(done.stdout)])
    assert record.not_run == {f"{problem}::{right}": "the run stopped at its first failure"}
    assert f"1 of 2 not run: the run stopped at its first failure\n  {problem}::{right}" in done.stderr
    assert (record.header["settings"]["seed"], record.header["command"][:3]) == (4, ["kernvet", "check", problem])
    imported = json.loads(done.stdout)["platform"]["torch"]  # the metadata of a CUDA build lacks its "+cu" tag
    assert record.header["environment"]["torch"] in (imported, imported.partition("+")[0])


def test_inconclusive_exits_3(files, pasted):
    done = pasted(f"kernvet check {files.problem('x * 0')} {files.candidate('x * 0')}")
    assert done.exit_code == 3
    assert done.stdout.splitlines()[-1].startswith("INCONCLUSIVE")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("check {problem} {candidate} nowhere.py", "nowhere.py: no such file"),
        ("check . {candidate}", "is a folder"),
        ("check {problem}", "Missing argument"),
        ("check {problem} {candidate} --set N", "not NAME=VALUE"),
        ("check {problem} {candidate} --timeout nan", "not a finite number"),
        ("check {candidate} {candidate} --json", "defines no Model"),
        ("replay {problem} {candidate} --case given/x", "not a case"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(files, pasted, arguments, words):
    done = pasted("kernvet " + arguments.format(problem=files.problem("x"), candidate=files.candidate("x")))
    assert (done.exit_code, done.stdout) == (2, "")
    assert words in done.stderr


def test_a_server_that_refuses_the_device_shows_no_traceback(files, shell):
    done = shell(f"kernvet check {files.problem('x')} {files.candidate('x')} --device tpu")
    assert (done.returncode, done.stdout) == (2, "")
    assert "not a device" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_command_line_imports_no_torch():
    code = "import sys, kernvet.cli; sys.exit(bool({'torch', 'triton', 'numpy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_judge_that_is_stopped_leaves_nothing_running(files, tmp_path, sent, code):
    started = Path(tmp_path / "started")
    body = f"os.system('setsid sleep 987 &'); open({str(started)!r}, 'w').close()\nreturn time.sleep(987)"
    command = [sys.executable, "-m", "kernvet", "check", files.problem("x + 1"), files.candidate(body)]
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heeding) as judge:
        while not started.exists() and judge.poll() is None:
            time.sleep(0.05)
        family = psutil.Process(judge.pid).children(recursive=True)
        os.kill(judge.pid, sent)
        errors = judge.communicate(timeout=60)[1]
    assert (judge.returncode, len(family)) == (code, 4)  # the server, the oracle, the worker and its daemon
    assert "Traceback" not in errors
    _, left = psutil.wait_procs(family, timeout=10)
    assert [process for process in left if process.status() != psutil.STATUS_ZOMBIE] == []
