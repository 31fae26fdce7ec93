import json
from dataclasses import replace

import pytest

from kernvet.judge import replay
from kernvet.judge.check import check as checked
from kernvet.judge.task import Task
from kernvet.problems.definitions import search
from kernvet.problems.pair import Pair, Problem


class Dataset:
    """Writes a definition, its workloads and solutions for one test. By default: scaled rows, and their sums."""

    REFERENCE = "import torch\n\ndef run(x, scale):\n    y = x * scale\n    return y, y.sum(-1)\n"
    WRITES = "def run(x, scale, y, sums):\n    y.copy_(x * scale)\n    sums.copy_(y.sum(-1))\n"

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return str(path)

    @staticmethod
    def tensor(*shape, dtype="float32"):
        return {"shape": shape, "dtype": dtype}

    @staticmethod
    def workload(uuid="first", inputs=None, rows=6, **fields):
        scale = {"scale": {"type": "scalar", "value": 0.5}}
        return {"uuid": uuid, "axes": {"rows": rows}, "inputs": scale if inputs is None else inputs} | fields

    def definition(self, *workloads, path="definition.json", beside="workload.jsonl", **fields):
        axes = {"rows": {"type": "var"}, "cols": {"type": "expr", "expression": "half * 2"}}
        document = {
            "name": "scaled",
            "axes": axes | {"half": {"type": "const", "value": 8}} | fields.pop("axes", {}),
            "inputs": {"x": self.tensor("rows", "cols"), "scale": {"shape": None, "dtype": "float32"}},
            "outputs": {"y": self.tensor("rows", "cols"), "sums": self.tensor("rows")},
            "reference": self.REFERENCE,
        }
        self.write(beside, "".join(json.dumps(line) + "\n" for line in workloads or [self.workload()]))
        return self.write(path, document | fields)

    def solution(self, sources=WRITES, path="solution.json", of="scaled", **spec):
        sources = {"kernel.py": sources} if isinstance(sources, str) else sources
        spec = {"languages": ["pytorch"], "entry_point": f"{next(iter(sources))}::run"} | spec
        listed = [{"path": name, "content": content} for name, content in sources.items()]
        return self.write(path, {"name": "ours", "definition": of, "spec": spec, "sources": listed})


@pytest.fixture
def data(tmp_path):
    return Dataset(tmp_path)


@pytest.fixture
def judge(session, monkeypatch):
    """At a definition's first workload, with the fewest replays."""
    monkeypatch.setattr(replay, "REPLAY_SECONDS", 0.0)
    base = session.options

    def run(definition, candidate, *probes, **settings):
        monkeypatch.setattr(session, "options", replace(base, probes=("given", *probes), **settings))
        return checked(session, Task(Pair(search.problems_of(Problem(definition))[0], candidate), session.options))

    return run
