"""No result outlives what it was made from, and no record is lost to a run that judged nothing."""

import json
import os
import subprocess
import sys

import pytest

import kernvet as kv
from kernvet.batch import discovery
from kernvet.records.format import Ending
from kernvet.records.reader import Record
from kernvet.records.writer import Logbook


@pytest.fixture
def batch(tmp_path, private):
    def run(*more):
        command = [sys.executable, "-m", "kernvet", "batch", "tree", "--json", "--probe", "given", "--jobs", "1"]
        folders = os.pathsep.join(filter(None, [str(tmp_path / "lib"), os.getenv("PYTHONPATH")]))
        done = subprocess.run(
            [*command, "--record", "run.jsonl", *more],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": folders},
            capture_output=True,
            text=True,
        )
        return {
            os.path.basename(r["candidate"])[:-3]: r for r in map(json.loads, done.stdout.splitlines())
        }, done.stderr

    return run


def test_a_resume_judges_again_whatever_read_a_file_that_has_changed(batch, tree, texts, tmp_path):
    loaded = "int(open(os.path.join(os.path.dirname(__file__), '{}.json')).read())".format
    tree({"far.py": "ONE = 1", "deadly.py": "import os; os.abort()"}, root="lib")
    folder = tree(
        {
            "a/problem.py": texts.problem("x + 1"),
            "a/imports.py": texts.candidate("x + far.ONE", "import far"),
            "a/reads.py": texts.candidate(f"x + {loaded('one')}"),
            "a/misses.py": texts.candidate(f"x + {loaded('later')}"),
            "a/dies.py": texts.candidate("x + 1", "import deadly"),
            "a/logs.py": texts.candidate(
                "x + 1", "open(log := os.path.expanduser('~/log'), 'a').write('.'); open(log)"
            ),
            "a/UP.PY": texts.candidate("x + 1"),
            "a/one.json": "1",
            "b/problem.py": texts.problem(f"x + {loaded('one')}"),
            "b/plain.py": texts.candidate("x + 1"),
            "b/one.json": "1",
        }
    )
    first, told = batch()
    assert {n: r["verdict"] for n, r in first.items() if r["verdict"] != "pass"} == {"misses": "error", "dies": "crash"}
    assert "UP.PY" in told and not first["logs"]["reads"]
    assert batch("--resume")[0] == first
    tree({"far.py": "ONE = 2", "deadly.py": ""}, root="lib")
    for name, text in {"a/one.json": "2", "a/later.json": "1", "b/one.json": "2"}.items():
        (folder / name).write_text(text)
    second, _ = batch("--resume")
    assert {name for name, result in second.items() if result["verdict"] == "pass"} == {"misses", "dies", "logs"}
    assert second["logs"] == first["logs"] and len(second) == 6


def test_a_candidate_that_rewrites_the_problem_does_not_make_its_neighbour_wrong(batch, tree, texts):
    rewrite = f"open('tree/problem.py', 'w').write({texts.problem('x + 2')!r})"
    right = texts.candidate("x + 1")
    tree(
        {"problem.py": texts.problem("x + 1"), "a.py": right, "b.py": texts.candidate("x + 2", rewrite), "c.py": right}
    )
    results, _ = batch("--no-sandbox")
    assert [results[name]["verdict"] for name in "abc"] == ["pass", "inconclusive", "inconclusive"]
    assert [results[name]["reward"] for name in "abc"] == [1, 0, None]
    assert "problem.py changed during the run" in results["c"]["reason"]


def test_a_check_stops_when_a_module_of_the_problem_changes(check, files):
    helper = files.write("ONE = 1", "changing_helper.py")
    problem = files.problem("x + ONE", top="from changing_helper import ONE")
    assert check(problem, files.candidate("x + 1")).verdict == "pass"
    with pytest.raises(kv.BadInput, match=r"changing_helper\.py changed during the run"):
        check(problem, files.candidate("x + 1", top=f"open({helper!r}, 'w').write('ONE = 2')"))


@pytest.mark.parametrize(
    ("judged", "ending", "left"),
    [(0, Ending.ERROR, "old"), (0, Ending.INTERRUPTED, "old"), (1, Ending.ERROR, "new"), (0, Ending.FINISHED, "new")],
)
def test_a_record_is_overwritten_only_by_a_run_that_has_something_to_say(tmp_path, judged, ending, left):
    for id, results, end in (("old", 1, Ending.FINISHED), ("new", judged, ending)):
        log = Logbook(path := str(tmp_path / "run.jsonl"), overwrite=True)
        log.begin([id], {})
        log.plan([{"id": id}])
        for _ in range(results):
            log.result({"id": id, "verdict": "pass"})
        log.end(end)
    record = Record(path)
    assert (record.header["command"], list(record.plan)) == ([left], [left])
    assert len(record.judged) == (judged or left == "old")


def test_files_that_look_like_candidates_and_are_not_judged_are_named(tree, texts):
    right = texts.candidate("x")
    left = {"UP.PY": right, "_draft.py": right, "more/k.py": right}
    root = str(tree({"problem.py": texts.problem("x"), "k.py": right, "_util.py": "", "notes.txt": right} | left))
    assert {os.path.relpath(path, root) for path in discovery.passed_over(root, discovery.pairs_in(root))} == set(left)
