"""What a batch finds, and what it keeps of an earlier run."""

import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner

from kernvet.batch import discovery, executors
from kernvet.batch.executor import Executor
from kernvet.cli import main
from kernvet.core.result import Verdict
from kernvet.judge.account import Account
from kernvet.problems import neighbours
from kernvet.problems.pair import Pair, Problem
from kernvet.records.reader import Record

NEW = "class ModelNew: ..."
RUN = {
    f"run/level_{level}_problem_{number}_sample_{sample}_kernel.py": NEW
    for level, number, sample in [(1, 10, 0), (1, 2, 10), (1, 2, 9), (2, 2, 0)]
}


@pytest.fixture
def batch(private, tmp_path, monkeypatch):
    """Runs the command with a job that reads its verdict in the file. Returns the run, and the names judged."""
    judged = []

    class Reading:
        start = close = lambda self: None

        def judge(self, task):
            judged.append(Path(task.pair.candidate).stem)
            text = Path(task.pair.candidate).read_text()
            if "# edits" in text:
                Path(task.pair.candidate).write_text(NEW)
            result = task.unfinished("") if "# lost" in text or "# broken" in text else Account().result(task.pair)
            result = replace(result, platform={"device": "CPU (x86_64)"})
            return replace(result, verdict=Verdict.WRONG) if "# wrong" in text else result

    monkeypatch.setattr(executors, "executor", lambda *args: Executor([Reading], device=run.device))
    monkeypatch.setattr("signal.signal", lambda *args: None)
    monkeypatch.chdir(tmp_path)

    def run(words):
        judged.clear()
        return CliRunner().invoke(main, ["batch", *words.split()], catch_exceptions=False), sorted(judged)

    run.device = "cpu"
    return run


def names(paths, root):
    return sorted(os.path.relpath(path, root) for path in paths)


def test_candidates_are_the_files_beside_a_problem_that_are_no_helpers(tree):
    files = {
        "a/problem.py": "import shared",
        "a/shared.py": "",
        "a/one.py": f"import util, two\n{NEW}",
        "a/two.py": NEW,
    }
    files |= {"a/util.py": "", "a/empty.py": "", "a/_own.py": NEW, "a/deep é/problem.py": "", "a/deep é/x.py": NEW}
    root = tree(files | {"stray.py": NEW, ".git/problem.py": "", ".git/x.py": NEW})
    (root / "a" / "loop").symlink_to(root)
    found = names((pair.candidate for pair in discovery.pairs_in(str(root))), root)
    assert found == ["a/deep é/x.py", "a/empty.py", "a/one.py", "a/two.py"]


def test_a_file_is_made_from_the_neighbours_that_it_imports_or_names(tree):
    text = "import os, a as b\r\nfrom pkg import (\r\n inner,\r\n)\r\nimport shared\r\n"
    text += "load('src/k.cu', 'log.txt', '../up.h', f'{here}/f.cu', join(here, 'csrc', 'gpu', 'deep.cu'))\n"
    text += "sys.path.append(here / 'lib'); import far"
    files = {"c/one.py": text.encode("utf-16"), "c/a.py": "import one", "c/pkg/__init__.py": "", "c/pkg/unused.py": ""}
    files |= {"c/pkg/inner.py": "from .deep import f", "c/pkg/deep.py": "", "c/src/k.cu": '#include "k.h"'}
    files |= dict.fromkeys(["up.h", "c/f.cu", "c/csrc/gpu/deep.cu", "c/lib/far.py"], "")
    root = tree(files | {"c/src/k.h": "", "c/log.txt": "", "p/shared.py": ""})
    found = names(neighbours.files_of(str(root / "c/one.py"), [str(root / "p/problem.py")]), root)
    assert found == sorted({*files, "c/src/k.h", "p/shared.py"} - {"c/pkg/unused.py"})


@pytest.mark.parametrize("problems", ["tree", "tree/KernelBench"])
def test_a_kernelbench_run_is_planned_by_level_problem_and_sample(tree, batch, problems):
    tree(RUN | {"KernelBench/level1/2_Matmul.py": "", "KernelBench/level1/10_Sum.py": ""})
    batch(f"tree/run --problems {problems} --record run.jsonl")
    plan = Record("run.jsonl").plan.values()
    assert [(case["level"], case["problem_id"], case["sample"], Path(case["problem"]).name) for case in plan] == [
        (1, 2, 9, "2_Matmul.py"),
        (1, 2, 10, "2_Matmul.py"),
        (1, 10, 0, "10_Sum.py"),
        (2, 2, 0, "2_*.py"),
    ]


def test_a_kernelbench_run_is_judged_in_train_mode_unless_another_is_asked_for(tree, batch):
    tree(RUN | {"level1/2_Matmul.py": "", "a/problem.py": "", "a/x.py": NEW})

    def modes(words):
        return {json.loads(line)["mode"] for line in batch(f"{words} --json")[0].stdout.splitlines()}

    assert modes("tree/run --problems tree") == {"train"}
    assert modes("tree/run --problems tree --mode eval") == modes("tree/a") == {"eval"}


def test_a_solution_behind_a_link_is_found_and_its_sources_keep_that_spelling(tree, definition, tmp_path):
    files = definition(2)
    apart = json.loads(files["twice/solution.json"]) | {"sources": [{"path": "k.py"}]}
    real = tree(files | {"twice/solution.json": json.dumps(apart), "twice/k.py": "run = None"}, "real")
    root = tree({"venv/pyvenv.cfg": "", "venv/solutions/any.json": "{"})
    (root / "link").symlink_to(real)
    (pair,) = discovery.pairs_in(str(root))
    assert neighbours.files_of_pair(Pair(Problem(pair.problem), pair.candidate))[-1] == str(root / "link/twice/k.py")


def test_a_solution_is_planned_at_each_workload_and_again_where_that_changes(tree, batch, definition):
    tree(definition(2, 3))
    assert batch("tree --record run.jsonl --workload-tolerance")[1] == ["solution"] * 2
    assert [case["settings"] for case in Record("run.jsonl").plan.values()] == [{"atol": 0.01, "rtol": 0.01}] * 2
    tree(definition(2, 4))
    assert batch("tree --record run.jsonl --workload-tolerance --resume")[1] == ["solution"]


def test_shards_part_the_batch_and_stay_as_files_are_added(tree, batch):
    tree({"problem.py": ""} | {f"c{number}.py": NEW for number in range(20)})
    before = [batch(f"tree --shard {shard}/3")[1] for shard in (1, 2, 3)]
    assert all(before) and sorted(name for shard in before for name in shard) == batch("tree")[1]
    tree({f"b{number}.py": NEW for number in range(9)})
    assert [[name for name in batch(f"tree --shard {shard}/3")[1] if name[0] == "c"] for shard in (1, 2, 3)] == before


@pytest.mark.parametrize("record", ["", "--record run.jsonl"])
def test_resume_judges_only_what_changed_or_was_not_finished(tree, batch, record):
    files = {"a/problem.py": "", "a/same.py": f"{NEW} # wrong", "a/edited.py": NEW, "a/lost.py": f"{NEW} # lost"}
    files |= {
        "a/imports.py": f"import util\n{NEW}",
        "a/util.py": "",
        "a/gone.py": NEW,
        "b/problem.py": "",
        "b/b.py": NEW,
    }
    root = tree(files)
    assert len(batch(f"tree --resume {record}")[1]) == 6
    tree(files | {"a/edited.py": f"{NEW} ", "a/util.py": " ", "b/problem.py": " ", "a/new.py": NEW})
    (root / "a/gone.py").unlink()
    run, judged = batch(f"tree --resume --json {record}")
    assert judged == ["b", "edited", "imports", "lost", "new"]
    printed = [json.loads(line) for line in run.stdout.splitlines()]
    assert (run.exit_code, sorted(Path(result["candidate"]).stem for result in printed)) == (1, [*judged, "same"])
    if record:
        assert {result["id"]: result for result in Record("run.jsonl").results()} == {r["id"]: r for r in printed}
    assert batch(f"tree --resume {record}")[1] == ["lost"]


def test_resume_mixes_no_settings_and_survives_a_torn_line(tree, batch):
    tree({"problem.py": "", "a.py": NEW, "b.py": NEW})
    batch("tree")
    assert batch("tree --resume --seed 1")[1] == ["a", "b"]
    batch("tree --record run.jsonl")
    lines = Path("run.jsonl").read_bytes().splitlines(keepends=True)
    Path("run.jsonl").write_bytes(torn := b"".join(lines[:-1])[:-9])
    run, judged = batch("tree --record run.jsonl --resume --seed 1 --budget 1")
    assert (run.exit_code, judged, Path("run.jsonl").read_bytes()) == (2, [], torn)
    assert "seed was 0 and is 1; budget was 3.0 and is 1.0" in run.stderr
    assert batch("tree --record run.jsonl --resume --fail-fast --jobs 3")[1] == ["b"]


def test_resume_keeps_no_result_of_a_broken_problem_or_of_a_file_that_changed_during_the_run(tree, batch):
    files = {"problem.py": "", "a.py": NEW, "b.py": f"{NEW} # broken", "c.py": f"{NEW} # edits"}
    tree(files)
    batch("tree")
    tree(files)
    assert batch("tree --resume")[1] == ["b", "c"]


@pytest.mark.parametrize("record", ["", "--record run.jsonl"])
def test_resume_loses_nothing_to_another_spelling_or_a_new_problem(tree, batch, record):
    tree({"run/level_1_problem_1_sample_0_kernel.py": NEW, "level1/1_Sum.py": ""})
    batch(f"tree/run --problems tree {record}")
    tree({"level1/2_Max.py": ""})
    for _ in range(2):
        run, judged = batch(f"./tree/run/ --problems ./tree --resume {record}")
        assert not judged and "verdicts 1 pass, 1 missing" in run.stdout


def test_resume_mixes_no_cpu_with_a_gpu_and_no_versions(tree, batch, monkeypatch):
    tree({"problem.py": "", "a.py": NEW, "b.py": f"{NEW} # lost"})
    batch("tree")
    batch.device = "cuda"
    run, judged = batch("tree --resume")
    assert (run.exit_code, judged) == (2, []) and "on CPU (x86_64), and the device here is cuda" in run.stderr
    monkeypatch.setattr("kernvet.records.format.__version__", "99")
    assert 'and is "99"' in batch("tree --resume")[0].stderr


def test_fail_fast_ends_the_run_and_env_multiplies_it(tree, batch):
    tree({"problem.py": "", "a.py": f"{NEW} # wrong"} | {f"c{number}.py": NEW for number in range(9)})
    run, _ = batch("tree --fail-fast --record run.jsonl")
    assert (run.exit_code, len(Record("run.jsonl").judged)) == (1, 1)
    assert "9 of 10 not run" in run.stderr
    printed = batch("tree --env FLAG=0,1")[0].stdout
    assert printed.splitlines()[-1].startswith("20 candidates: 2 wrong, 18 pass")
    assert "verdicts 1 wrong, 9 pass" in printed


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("nowhere", "no such folder"),
        ("tree/a/problem.py", "is a file"),
        ("tree/empty", "holds no problem.py"),
        ("tree/run", "Add --problems"),
        ("tree/run --problems tree/empty", "none of the run's problems"),
        ("tree --problems tree", "the same sample of two runs"),
        ("tree/a --problems tree", "is for a KernelBench run"),
        ("tree/a --shard 0/2", "from 1 to N"),
        ("tree/a --resume --record r --overwrite", "Choose one"),
        ("tree/a --resume --record tree/a/x.py", "is not a record"),
        ("tree/a --ray local", "starts no Ray cluster"),
        ("tree/a --ray auto", "starts no Ray cluster"),
        ("tree/a --ray 127.0.0.1:1 --save out", "would write on the cluster"),
    ],
)
def test_bad_input_gets_one_message_and_exit_2(tree, batch, monkeypatch, words, said):
    monkeypatch.setenv("RAY_ADDRESS", "local")
    root = tree(RUN | {"a/problem.py": "", "a/x.py": NEW, "empty/notes.txt": ""})
    tree(RUN, "tree/other")
    run, judged = batch(words)
    assert (run.exit_code, run.stdout, judged, (root / "a/x.py").read_text()) == (2, "", [], NEW)
    assert said in run.stderr
