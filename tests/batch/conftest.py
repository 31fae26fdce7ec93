import json

import pytest


@pytest.fixture
def private(tmp_path, monkeypatch):
    """Caches and temporary files of this test's own. Returns the folder of the latter."""
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr("tempfile.tempdir", None)
    return temporary


@pytest.fixture
def tree(tmp_path):
    """Writes files, given by their paths below one folder, and returns that."""

    def write(texts, root="tree"):
        for name, text in texts.items():
            (path := tmp_path / root / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / root

    return write


@pytest.fixture
def texts():
    class Texts:
        @staticmethod
        def candidate(forward, top="", name="ModelNew"):
            model = f"class {name}(torch.nn.Module):\n    def forward(self, x):\n        return {forward}\n"
            return f"import os, time, torch\n{top}\n{model}"

        @classmethod
        def problem(cls, forward, top=""):
            return cls.candidate(forward, f"N = 8\n{top}", "Model") + "def get_inputs():\n    return [torch.randn(N)]\n"

    return Texts


@pytest.fixture
def definition():
    """The files of a definition that doubles, with a workload for each size, and of a right solution."""

    def files(*sizes, inputs=None):
        row = {"shape": ["n"], "dtype": "float32"}
        defined = {"name": "twice", "axes": {"n": {"type": "var"}}, "inputs": {"x": row}, "outputs": {"y": row}}
        workloads = ({"uuid": f"w{at}", "axes": {"n": n}, "inputs": inputs or {}} for at, n in enumerate(sizes))
        spec = {"languages": ["pytorch"], "entry_point": "k.py::run"}
        sources = [{"path": "k.py", "content": "def run(x, y):\n    y.copy_(x + x)\n"}]
        return {
            "twice/definition.json": json.dumps(defined | {"reference": "def run(x):\n    return x * 2\n"}),
            "twice/workload.jsonl": "\n".join(map(json.dumps, workloads)),
            "twice/solution.json": json.dumps({"definition": "twice", "spec": spec, "sources": sources}),
        }

    return files
