import os
import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
# Read when torch is imported. Beside other workers, idle threads that spin make its small ops several times slower.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

from kernvet.cli import console, main
from kernvet.core.options import Options
from kernvet.judge import replay
from kernvet.judge.check import check as checked
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

ROOT = Path(__file__).parents[1]
IMPORTS = "import math, os, sys, time\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


def pytest_configure(config):
    """The user's caches are neither read nor written. xdist's workers inherit the folder."""
    if not hasattr(config, "workerinput"):
        caches = tempfile.TemporaryDirectory(prefix="kernvet-tests-", ignore_cleanup_errors=True)
        os.environ["XDG_CACHE_HOME"] = caches.name
        config.add_cleanup(caches.cleanup)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def _seeded_torch():
    """What a test draws must not turn on the tests that its worker ran before."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


def model_source(name, forward, *, args="x", init="pass", init_args=""):
    """A module's source. A `forward` without `return` in it is an expression."""
    forward = textwrap.dedent(forward).strip() if "return" in forward else f"return {forward}"
    init, forward = (textwrap.indent(textwrap.dedent(body).strip(), " " * 8) for body in (init, forward))
    return (
        f"class {name}(nn.Module):\n    def __init__(self, {init_args}):\n        super().__init__()\n{init}\n\n"
        f"    def forward(self, {args}):\n{forward}\n"
    )


class Files:
    """Writes problems and candidates for one test."""

    def __init__(self, folder):
        self.folder, self.count = folder, 0

    def write(self, text, name=None):
        self.count += 1
        path = self.folder / (name or f"file_{self.count}.py")
        path.write_text(IMPORTS + textwrap.dedent(text))
        return str(path)

    def problem(self, forward, inputs="torch.randn(8, 64)", *, top="", init_inputs="", **model):
        builders = f"def get_inputs():\n    return [{inputs}]\n\ndef get_init_inputs():\n    return [{init_inputs}]\n"
        return self.write(f"{textwrap.dedent(top)}\n{model_source('Model', forward, **model)}\n{builders}")

    def candidate(self, forward, *, top="", **model):
        return self.write(f"{textwrap.dedent(top)}\n{model_source('ModelNew', forward, **model)}")


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path)


@pytest.fixture(scope="session")
def session():
    with Session(Options(device="cpu", timing=False)) as shared:
        yield shared


@pytest.fixture
def check(session, monkeypatch):
    """Judges two paths on the shared session, with the fewest replays. `probes=()` runs them all."""
    monkeypatch.setattr(replay, "REPLAY_SECONDS", 0.0)
    base = session.options

    def run(
        problem, candidate, *, seed=0, mode="eval", overrides=None, probes=("values", "weights", "timing"), **settings
    ):
        monkeypatch.setattr(session, "options", replace(base, probes=probes, **settings))
        return checked(
            session, Task(Pair(Problem(str(problem), seed, mode, overrides or {}), str(candidate)), session.options)
        )

    return run


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def shell():
    """Runs a command line as a user would, with this environment's `kernvet` on the path."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])

    def run(command, cwd=ROOT):
        environment = os.environ | {"PATH": path}
        return subprocess.run(
            command, shell=True, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300
        )

    return run


@pytest.fixture
def kernvet(session, monkeypatch):
    """Runs a command in this process, on the shared session, which saves it a server. Its paths must be absolute."""

    def lent(settings, progress):
        monkeypatch.setattr(session, "options", replace(settings, device="cpu"))
        return nullcontext(session)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["kernvet", *map(str, words)])
        return CliRunner().invoke(main, sys.argv[1:], catch_exceptions=False)

    monkeypatch.setattr(console, "Session", lent)
    monkeypatch.setattr(signal, "signal", lambda *handler: None)
    monkeypatch.setattr(replay, "REPLAY_SECONDS", 0.0)
    return run


@pytest.fixture
def pasted(kernvet):
    """The same for a whole line, such as a finding's replay."""
    return lambda line: kernvet(*shlex.split(line)[1:])
