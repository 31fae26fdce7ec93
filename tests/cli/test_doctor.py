import json
import shutil
import subprocess
import sys
import tomllib
from dataclasses import replace

import pytest
from click.testing import CliRunner

from kernvet.cli import main
from kernvet.tools import doctor as examining
from kernvet.tools.inventory import Facts

CPU = Facts(name="cpu", label="CPU", count=1, tested=True)
SOUND = {"torch": Facts(version="2.11.0"), "device": CPU, "triton": Facts(version="3.6.0")}


def doctor(*flags):
    done = CliRunner().invoke(main, ["doctor", "--json", *flags], catch_exceptions=False)
    return done.exit_code, {ability["name"]: ability for ability in json.loads(done.stdout)["abilities"]}


@pytest.fixture
def unconfined(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name: None)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("raise OSError('libcudart.so.12: cannot open')", "OSError: libcudart.so.12"),
        ("import os; print('noise'); os.kill(os.getpid(), 9)", "ended with signal 9"),
        ("import time; time.sleep(987)", "still running after"),
        ("__version__ = '2.9.1+cu128'", "2.9.1+cu128 is older than 2.11"),
    ],
)
def test_a_torch_that_is_broken_is_told_and_nothing_is_built_on_it(tmp_path, monkeypatch, unconfined, source, words):
    (tmp_path / "torch.py").write_text(source)
    (tmp_path / "triton.py").write_text("__version__ = '3.6.0'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    if "sleep" in source:
        monkeypatch.setattr(examining, "SECONDS", 0.2)
    code, found = doctor()
    assert (code, words in found["torch"]["summary"], bool(found["torch"]["remedy"])) == (3, True, True)
    assert (found["judging"]["ok"], found["judging"]["tried"], found["cache"]["ok"]) == (False, False, True)
    assert "bwrap is not on the PATH" in found["sandbox"]["summary"]


def test_it_runs_without_torch_and_never_imports_it(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules.update(torch=None, triton=None, numpy=None)")
    (blocked := tmp_path / "a file").touch()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocked))
    done = subprocess.run([sys.executable, "-m", "kernvet", "doctor"], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (3, False)
    assert "no  torch        not installed\n                     pip install 'torch>=2.11'" in done.stdout
    assert "cannot be written (Not a directory)" in done.stdout
    assert done.stdout.endswith("NOT READY  nothing can be judged here\n")


@pytest.mark.parametrize(
    ("changes", "lacking", "words"),
    [
        ({"triton": Facts("OSError: no libtriton")}, "judging", "a broken Triton stops every check"),
        ({"device": Facts("--device cuda: no such device", absent=True)}, "accelerator", "no such device"),
        ({"device": Facts("the process was still running")}, "accelerator", "still running"),
    ],
)
def test_what_would_stop_a_session_is_not_put_to_one(monkeypatch, unconfined, changes, lacking, words):
    monkeypatch.setattr(examining, "inventory", lambda device, folder: SOUND | changes)
    monkeypatch.delattr(examining, "try_candidate")
    code, found = doctor()
    assert (code, found[lacking]["ok"], words in found[lacking]["summary"]) == (3, False, True)
    assert list(found) == ["torch", "accelerator", "judging", *examining.KINDS, "sandbox", "ray", "cache"]


@pytest.mark.parametrize(
    ("build", "driver", "words"),
    [
        (None, None, "shows no GPU"),
        (None, "CUDA", "this torch is not built for it"),
        ("CUDA", "ROCm", "there is a ROCm driver"),
        ("CUDA", "CUDA", "with CUDA_VISIBLE_DEVICES=7"),
    ],
)
def test_why_there_is_no_gpu(tmp_path, monkeypatch, build, driver, words):
    monkeypatch.setattr(examining, "DRIVERS", {str(tmp_path if driver else tmp_path / "none"): driver or "CUDA"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    assert words in examining.accelerator(replace(CPU, build=build), "auto").summary


def test_an_ability_rests_on_a_kernel_that_was_judged(session, tmp_path, monkeypatch):
    assert examining.try_candidate(session, tmp_path, "judging", "it runs").ok
    monkeypatch.setitem(examining.SAMPLES, "judging", examining.Sample("", "3 * x", "Mend it."))
    found = examining.try_candidate(session, tmp_path, "judging", "it runs")
    assert (found.ok, found.summary.startswith("a right kernel is wrong"), found.remedy) == (False, True, "Mend it.")


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_an_extension_is_really_built(session, tmp_path):
    found = examining.try_candidate(session, tmp_path, "c++", "it runs")
    assert (found.ok, found.summary) == (True, "it runs")


def test_cuda_on_the_cpu_needs_gcc(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    (found,) = examining._emulation("cpu", examining.Ability("c++", True, ""))
    assert (found.ok, "g++ 11 or later, and no-such-compiler is not that" in found.summary) == (False, True)


def test_the_oldest_versions_are_those_that_the_package_asks_for(root):
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    asked = {*project["dependencies"], *project["optional-dependencies"]["triton"]}
    assert {f"{name}>={major}.{minor}" for name, (major, minor) in examining.OLDEST.items()} <= asked


@pytest.mark.gpu
def test_on_a_gpu():
    code, found = doctor()
    assert (code, [name for name in ("accelerator", "triton", "cuda", "graphs") if not found[name]["ok"]]) == (0, [])
