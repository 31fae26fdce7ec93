import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from safetensors.torch import save

from kernvet.batch import discovery
from kernvet.core.options import Options
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

# Loopback alone, and no process outlives the first.
APART = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
COMPARED = ("id", "problem", "candidate", "verdict", "reason", "config")


@pytest.fixture
def apart(tmp_path, private):
    """Runs `ray_cluster.py` with no network, and with Ray's reports and its query of the cloud turned off."""
    trial = f"{' '.join(APART)} sh -c 'ip link set lo up && mount -t tmpfs none /mnt'"
    if not importlib.util.find_spec("ray") or subprocess.run(trial, shell=True, capture_output=True).returncode:
        pytest.skip("needs Ray, and a network namespace to start it in")
    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    environment |= {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    environment.pop("CUDA_VISIBLE_DEVICES", None)
    command = [*APART, sys.executable, str(Path(__file__).with_name("ray_cluster.py"))]
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # it holds sockets, whose paths are at most 107 bytes
        yield lambda *words: subprocess.run(
            [*command, *words],
            cwd=tmp_path,
            env=environment | {"RAY_FOLDER": short},
            capture_output=True,
            text=True,
            timeout=600,
        )


def told(result):
    findings = [[found[name] for name in ("message", "replay", "log")] for found in result["findings"]]
    return [result[name] for name in COMPARED], findings


def test_two_actors_one_of_them_killed_give_the_local_verdicts(
    apart, tree, texts, definition, tmp_path, monkeypatch, private
):
    if torch.cuda.is_available():
        pytest.skip("its GPUs are pretended")
    stalled, seen = tmp_path / "stalled", tmp_path / "seen"
    stall = f"print(os.getpid(), file=open({str(stalled)!r}, 'w'), flush=True); time.sleep(987)"
    stall = f"if not os.path.exists({str(stalled)!r}): {stall}"
    mark = f"open({str(seen)!r}, 'a').write(os.environ.get('CUDA_VISIBLE_DEVICES', ''))"
    files = {"a/problem.py": texts.problem("x + ONE", "from one import ONE"), "a/one.py": "ONE = 1"}
    files |= {
        "a/right.py": texts.candidate("add(x)", f"from lib.ops import add\n{mark}"),
        "a/lib/ops.py": "add = lambda x: x + 1",
    }
    files |= {"a/stalls.py": texts.candidate("1 + x", stall), "a/wrong.py": texts.candidate("x")}
    files |= {"b é/problem.py": texts.problem("x", mark), "b é/raises.py": texts.candidate("y")}
    stored = {"x": {"type": "safetensors", "path": "x.safetensors", "tensor_key": "x"}}
    tree(files | definition(4, inputs=stored) | {"x.safetensors": save({"x": torch.arange(4.0)})})
    (tmp_path / "hidden").mkdir()

    done = apart("tree", "--json", "--probe", "given", "--first-failure", "--no-sandbox")
    remote = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, len(remote)) == (1, 5), done.stderr
    assert set(seen.read_text()) == {"0", "1"} and stalled.exists() and not list(private.glob("kernvet*"))

    (tmp_path / "tree").rename(tmp_path / "hidden/tree")
    monkeypatch.chdir(tmp_path / "hidden")
    with Session(Options(probes=("given",), first_failure=True)) as here:
        pairs = (Pair(Problem(p.problem, workload=p.workload), p.candidate) for p in discovery.pairs_in("tree"))
        local = [check(here, Task(pair, here.options)).to_json() for pair in pairs]
    assert sorted(map(told, remote)) == sorted(map(told, local))
    assert [result["verdict"] for result in local] == ["pass", "pass", "wrong", "error", "pass"]
