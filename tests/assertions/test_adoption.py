"""`pytest --kernvet` on the suite beside this file, which runs once, under xdist."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from kernvet.contracts.comparison import Obstacle
from kernvet.judge.policy import OBSTACLES
from kernvet.records.reader import Record

SUITE = Path(__file__).with_name("suite")
# What a test's name starts with: its outcome, and its result's verdict.
EXPECTED = {
    "right": ("PASSED", "pass"),
    "agreeing": ("PASSED", "pass"),
    "wrong": ("FAILED", "wrong"),
    "tight": ("FAILED", "inconclusive"),
    "unjudged": ("PASSED", "inconclusive"),
    "open": ("PASSED", "inconclusive"),
    "silent": ("PASSED", "inconclusive"),
    "lacking": ("FAILED", "inconclusive"),
    "known": ("XFAIL", "known"),
    "skipped": (None, "skipped"),
}


def pytest_in(folder, *words):
    command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", "--tb=short", "-rA", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def line_of(mark, name="cases.py"):
    lines = (SUITE / name).read_text().splitlines()
    return f"{name}:{next(at for at, line in enumerate(lines, 1) if line.endswith(f'# {mark}'))}"


def test_an_unedited_suite(tmp_path, kernvet):
    """In one test, since each process of an outer xdist would run a fixture again."""
    shutil.copytree(SUITE, tmp_path, dirs_exist_ok=True)
    build = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "native.c", "-o", "native.so"]
    subprocess.run(build, cwd=tmp_path, check=True)
    words = "--kernvet --kernvet-device cpu cases.py -n 1 --kernvet-record r.jsonl --junitxml junit.xml"
    done, record = pytest_in(tmp_path, *words.split()), Record(str(tmp_path / "r.jsonl"))
    results = {result["id"].rpartition("::test_")[2]: result for result in record.results()}
    outcomes = {name: word for word, name in re.findall(r"^([A-Z]+) \S+::test_(\S+)", done.stdout, re.MULTILINE)}
    failures = ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase[failure]")
    told = {case.get("name").removeprefix("test_"): case.find("failure").text for case in failures}
    run = SimpleNamespace(out=done.stdout, results=results, told=told)
    assert (done.returncode, record.finished, record.not_run) == (1, True, {}), done.stdout + done.stderr
    assert len(results) > 60
    found = {name: (outcomes.get(name), result["verdict"]) for name, result in results.items()}
    assert found == {name: EXPECTED[name.partition("_")[0]] for name in results}
    for check in (_reasons, _faults, _tolerances):
        check(run)
    assert not list(tmp_path.rglob("cases*.pyc")), "a run without the flag would find the stand-in's code"
    reported = kernvet("report", record.path, "--html", tmp_path / "r.html", "--markdown", tmp_path / "r.md")
    assert "test_wrong_by" in (tmp_path / "r.md").read_text().replace("\\", ""), reported.output
    assert kernvet("diff", record.path, record.path).exit_code == 0


def _reasons(run):
    assert re.search(r"reached no comparison of tensors \(as cases.py::test_\w+", run.out)
    for name, result in run.results.items():
        if found := re.match(r"unjudged_([A-Z]+(?:_KERNEL)?)", name):
            code, message = OBSTACLES[Obstacle[found[1]]]
            assert {(a["code"], a["message"]) for a in result["assertions"]} == {(code, message)}, name
            assert message in run.out
        if result["verdict"] == "pass":
            assert {a["agrees"] for a in result["assertions"]} == {name.startswith("agreeing")}, name
        assert not (name.startswith("silent") and result["assertions"]), name
    assert " in agreement, " in run.out and "a fault that both have is not seen" in run.out
    assert run.results["lacking_a_gpu"]["code"] == "machine"


def _faults(run):
    assert line_of("overrun", "kernels.py") in run.told["wrong_overrun"]
    assert line_of("race", "kernels.py") in run.told["wrong_race"]
    assert f"{line_of('epsilon')}: what _norm computed is outside" in run.told["wrong_epsilon"]
    assert [a["verdict"] for a in run.results["wrong_gradient"]["assertions"]] == ["pass", "pass", "wrong"]
    assert [a["precision"] for a in run.results["right_at_tf32"]["assertions"]] == ["tf32"]
    assert "Right with the one timing that ran: _total has a race" in run.out


def _tolerances(run):
    def pair(name):
        allowance = run.results[name]["assertions"][0]["allowance"]
        return allowance and (allowance["atol"], allowance["rtol"])

    pairs = [pair(f"right_by[by_{check}]") for check in ("elements", "largest", "isclose", "numpy", "ratio")]
    assert pairs == [(0.01, 0.02), (0.03, 0), (0.01, 0.01), (0.01, 0.01), None]
    assert f"{line_of('tight')}: the kernel is right, and the tolerance is too tight" in run.out
    tight, loose = re.search(r"Too tight for a right kernel(.*)looser than rounding(.*)", run.out, re.DOTALL).groups()
    assert line_of("tight") in tight and line_of("loose") not in tight
    listed = rf"{line_of('loose')}  float32, 1 comparison\n.*atol=0.1, rtol=0.05.*\n +needs +atol=(\S+), rtol=(\S+)\n"
    assert all(1e-7 < float(needed) < 1e-5 for needed in re.search(listed + " +passes +every value", loose).groups())
    assert f"{line_of('loose')}  bfloat16" not in loose
    assert run.results["right_sum_that_could_cancel"]["assertions"][0]["allowance"]["needed_atol"] > 0


FLAGS = """
import pytest, torch
from kernels import norm

def test_half():
    x, w = torch.randn(8, 96, device="cuda"), torch.randn(96, device="cuda")
    assert torch.allclose(norm(x, w, half=True), torch.rms_norm(x, [96], w, 1e-6), atol=0.1)

def test_graph():
    torch.cuda.CUDAGraph()

def test_beyond_the_bounds(monkeypatch):
    monkeypatch.setattr("kernvet.assertions.tape.MOST_BYTES", 100)
    x, w = torch.randn(8, 96, device="cuda"), torch.randn(96, device="cuda")
    assert torch.allclose(norm(x, w, scale=1.05), torch.rms_norm(x, [96], w, 1e-6), atol=1.0)
"""


def test_the_other_flags_and_a_full_tape(tmp_path):
    shutil.copy(SUITE / "kernels.py", tmp_path)
    (tmp_path / "test_it.py").write_text(FLAGS)
    (tmp_path / "conftest.py").write_text("import torch\nassert torch.ones(1, device='cuda').is_cuda")
    flags = "--kernvet --kernvet-device cpu --kernvet-precision bf16 --kernvet-allow-inconclusive"
    printed = pytest_in(tmp_path, *flags.split()).stdout
    assert "2 passed, 1 skipped" in printed and "inconclusive: a CUDA graph" in printed, printed
    assert "1 within rounding, 0 wrong, 1 not judged" in printed and OBSTACLES[Obstacle.LARGE][1] in printed


UNTOUCHED = """
import sys

def test_it():
    loaded = {name for name in sys.modules if name.startswith(("kernvet", "torch"))}
    assert loaded == {"kernvet", "kernvet.pytest_plugin"}
"""


def test_without_the_flag_nothing_is_loaded(tmp_path):
    (tmp_path / "test_it.py").write_text(UNTOUCHED)
    assert "1 passed" in pytest_in(tmp_path).stdout


@pytest.mark.parametrize("obstacle", Obstacle)
def test_each_obstacle_has_a_reason_of_its_own(obstacle):
    assert list(OBSTACLES.values()).count(OBSTACLES[obstacle]) == 1
