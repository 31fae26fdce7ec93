"""The simulated CUDA device of benchmarks/simulation."""

import os
import runpy
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest

from kernvet.core.options import Options, Schedule
from kernvet.judge import replay
from kernvet.judge.check import check as checked
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "simulation" / "__init__.py"))


def pytest_runtest_setup(item):
    import torch

    if torch.backends.cuda.is_built():
        pytest.skip("the simulation needs a build of torch without CUDA")


@pytest.fixture(scope="session")
def simulation():
    return SIMULATION


@pytest.fixture(scope="session")
def card():
    with SIMULATION["card"]() as simulated:
        yield simulated


@pytest.fixture(scope="session")
def gpu_session(card):
    with Session(Options(device="cuda")) as session:
        with patch.dict(os.environ, card.environment):
            session.start()
        yield session


@pytest.fixture
def on_gpu(gpu_session, card, monkeypatch):
    """Judges two paths. `used` then has what that check added to the card's counters."""
    monkeypatch.setattr(replay, "REPLAY_SECONDS", 0.0)

    def run(problem, candidate, *, mode="eval", **options):
        settings = replace(gpu_session.options, plan=Schedule(budget=0.01), **options)
        gpu_session.oracle.close()
        before = card.ledger
        result = checked(gpu_session, Task(Pair(Problem(str(problem), mode=mode), str(candidate)), settings))
        run.used = {name: getattr(card.ledger, name) - getattr(before, name) for name, _ in before._fields_[:-1]}
        return result

    return run
