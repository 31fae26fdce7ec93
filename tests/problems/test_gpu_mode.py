import json
import os
from pathlib import Path

import pytest
import torch

from kernvet.api.answers import unfenced
from kernvet.api.judge import task_of
from kernvet.batch import discovery
from kernvet.core.result import BadInput
from kernvet.judge import confinement
from kernvet.problems import neighbours
from kernvet.problems.gpu_mode import blanks, manifest
from kernvet.problems.pair import Pair, Problem

MANIFEST = """
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: utils.py, source: ../common.py}
  - {name: reference.py, source: reference.py}
  - {name: eval.py, source: ../eval.py}
config: {main: eval.py}
templates: {Python: template.py}
tests:
  - {size: 64, seed: 7}
  - {size: 33, seed: 8}
benchmarks:
  - {size: 4096, seed: 9}
"""
REFERENCE = """
import torch
from utils import doubled

def generate_input(size, seed):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    return torch.randn(size, device="cuda", generator=generator), torch.{buffer}(size, device="cuda")

def ref_kernel(data):
    x, out = data
    {body}
"""
WRITES = "out[...] = doubled(x); return out"


@pytest.fixture
def task(tmp_path):
    (folder := tmp_path / "double").mkdir()
    (tmp_path / "common.py").write_text("def doubled(x):\n    return 2 * x\n")
    (tmp_path / "eval.py").write_text("from submission import custom_kernel\n")
    (folder / "utils.py").write_text("raise SystemExit('the manifest names another')\n")
    (folder / "task.yml").write_text(MANIFEST)
    write_reference(folder)
    return folder


def write_reference(task, body=WRITES, buffer="empty", more=""):
    (task / "reference.py").write_text(REFERENCE.format(body=body, buffer=buffer) + more)


def submission(task, body, name="submission.py"):
    (path := task / name).parent.mkdir(exist_ok=True)
    path.write_text(f"import torch, utils\n\ndef custom_kernel(data):\n    x, out = data\n    {body}\n")
    return path


@pytest.mark.parametrize(
    ("reference", "buffer", "body", "verdict"),
    [
        (WRITES, "empty", "return utils.doubled(x)", "pass"),
        ("return doubled(x.double())", "empty", "return torch.add(x, x, out=out)", "pass"),
        (WRITES, "zeros", "return x + x", "pass"),
        (WRITES, "zeros", "out[...] = x + x; return x + 0", "wrong"),
        (WRITES, "empty", "return out.add_(x + x)", "wrong"),
    ],
)
def test_only_what_is_returned_counts_and_a_buffer_holds_garbage(check, task, reference, buffer, body, verdict):
    write_reference(task, reference, buffer)
    assert check(task / "task.yml", submission(task, body), probes=("memory",)).verdict == verdict


def test_each_test_has_a_result_and_a_finding_replays(kernvet, pasted, task):
    path = submission(task, "out[: len(x) // 2 * 2] = 2 * x[: len(x) // 2 * 2]; return out")
    lines = kernvet("check", task, path, "--probe", "given", "--json").stdout.splitlines()
    first, second = map(json.loads, lines)
    assert (first["workload"], first["verdict"], first["config"]) == ("test-1", "pass", {"size": 64})
    assert any("benchmarks" in each["message"] for each in first["unchecked"])
    assert (second["workload"], second["verdict"]) == ("test-2", "wrong")
    assert pasted(second["findings"][0]["replay"]).exit_code == 1


def test_one_result_answers_for_every_test(check, task):
    result = check(task / "task.yml", submission(task, "return x * (2 + len(x) % 2)"), probes=("given",))
    assert (result.verdict, result.workload, result.reward) == ("wrong", "test-2", 0)


def test_the_first_draw_has_the_tests_seed_and_the_sizes_vary(check, task):
    own = "torch.equal(x, torch.randn(64, generator=torch.Generator().manual_seed(7)))"
    result = check(task / "task.yml", submission(task, f"return x * (2 + {own})"), probes=("given",))
    assert [found.case for found in result.findings] == ["given/0"]
    result = check(task / "task.yml", submission(task, "return x * (2 + (len(x) == 1))"), probes=("sizes",))
    assert [(found.verdict, found.case) for found in result.findings] == [("fragile", "sizes/size=1")]


def test_a_task_that_accepts_other_answers_is_not_judged(check, task):
    write_reference(task, more="\ndef check_implementation(data, output):\n    return True, ''\n")
    result = check(task / "task.yml", submission(task, "return -2 * x"))
    assert result.verdict == "inconclusive" and "does not compare with ref_kernel" in result.reason


def test_a_problem_is_made_of_its_listed_files_and_no_submission(task):
    own, other = submission(task, "return x"), submission(task, "return x", "other.py")
    files = neighbours.files_of(str(task / "task.yml"))
    assert {task / "reference.py", task.parent / "common.py"} <= set(map(Path, files)) and str(own) not in files
    assert confinement._is_another(str(other), Pair(Problem(str(task / "task.yml")), str(own)))


def test_a_batch_finds_the_submissions_below_a_task(task):
    for name in ("submission.py", "template.py", "solutions/fast.py"):
        submission(task, "return x", name)
    found = [(os.path.relpath(f.candidate, task), f.workload["uuid"]) for f in discovery.pairs_in(str(task.parent))]
    assert found == [(name, uuid) for uuid in ("test-1", "test-2") for name in ("submission.py", "solutions/fast.py")]


def test_an_answer_is_submitted_against_a_tasks_path(task):
    answer = "Here:\n```python\ndef custom_kernel(data): ...\n```\nRun it with\n```python\nprint(1)\n```\n"
    made = task_of(str(task / "task.yml"), answer, Problem(""), "benchmark-1", {}, os.getcwd())
    assert list(made.texts.values()) == [unfenced(answer).encode()] == [b"def custom_kernel(data): ...\n"]
    assert made.pair.problem.workload["axes"] == {"size": 4096, "seed": 9}


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("a: [", "cannot be read as YAML"),
        ("", "not a gpu-mode task"),
        ("files: []", "no reference.py"),
        ("files: [{name: reference.py, source: reference.py}]", "no `tests`"),
        ("files: [{name: reference.py, source: reference.py}]\ntests: [3]", "each entry of `tests`"),
    ],
)
def test_a_broken_manifest_is_named(task, text, told):
    (task / "task.yml").write_text(text)
    with pytest.raises(BadInput, match=told):
        manifest.read(str(task / "task.yml"))


def test_a_buffer_is_blank_however_it_was_allocated():
    x = torch.ones(2, 3)
    data = blanks.found_in(lambda: (x, x.new_empty(2), torch.empty_like(x), torch.empty_permuted((2, 3), (1, 0))))
    assert [type(item) for item in data] == [torch.Tensor, *[blanks.Blank] * 3]
    assert blanks.allocated(data)[-1].stride() == (1, 2)
