import textwrap

import pytest

from kernvet.judge import replay
from kernvet.problems.suites import load_suites
from kernvet.space.draws import read
from kernvet.suites.examiner import Examiner
from kernvet.suites.plan import Located, Planned

# It imports no torch, which would double the cost of each command that is tested.
PRELUDE = """\
import os, time
import kernvet as kv

def double(x):
    return x * 2

def drawn(c):
    import torch
    return torch.randn(c.n, 8)

def suite(name="doubling", **changes):
    usual = dict(reference=double, kernel=double, space=kv.Space(n=kv.Choice([1, 2, 3, 4])), inputs=drawn, cases=0)
    return kv.Suite(name, **usual | changes)

"""


@pytest.fixture(autouse=True)
def _apart(monkeypatch, tmp_path, session):
    session.start()  # it outlives this test, so it must not get this cache
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(replay, "REPLAY_SECONDS", 0.0)


@pytest.fixture
def write(tmp_path):
    def run(text, name="suites.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(PRELUDE + textwrap.dedent(text))
        return str(path)

    return run


class Judge:
    """Judges the first suite of a file on the shared session, at the config that it is called with."""

    def __init__(self, session, path):
        session.forget()  # a test may write its file again
        self.located = Located(load_suites(path)[0], path)
        self.examiner = Examiner(session, self.located, self.located.plan(0, None, 2))

    def __call__(self, **config):
        return self.examiner.judge(Planned.of(read(self.located.suite.space, config), 0))


@pytest.fixture
def judge_of(session):
    return lambda path: Judge(session, str(path))


@pytest.fixture
def judging(judge_of, write):
    return lambda text: judge_of(write(text))
