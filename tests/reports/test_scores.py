import itertools
import json
from dataclasses import replace

import pytest
import torch
from click.testing import CliRunner

from kernvet.batch.resume import GONE
from kernvet.cli import main
from kernvet.contracts import allclose
from kernvet.core.result import Code, Finding, ProbeSummary, Result, Speedup, Status, Verdict
from kernvet.records.format import Ending, line
from kernvet.records.scores import pass_at
from kernvet.records.writer import Writer

REDUCED = {"rows": {"given": 4096, "used": 8}}


def result(verdict="pass", *failed, speedup=None, excused=(), given_size=None, **fields):
    """`failed` are probes with a finding, and `excused` those that --allow made a note of."""
    findings = tuple(Finding(p, Verdict(verdict), "wrong", "replay", f"{p}/0", given_size=given_size) for p in failed)
    probes = tuple(ProbeSummary(probe, Status.FAILED, "1 of 2") for probe in (*failed, *excused))
    timed = speedup and Speedup(speedup, speedup, speedup, 0.002, 0.002 / speedup, 12)
    told = {"findings": findings, "probes": probes, "speedup": timed, "platform": {"device": "H100"}}
    return Result("", "", "", Verdict(verdict), 0, "eval", **told | fields)


def sample(problem, number, found, level=1, **more):
    return {"level": level, "problem_id": problem, "sample": number, **more}, found


@pytest.fixture
def write(records):
    """Takes pairs of a case's entry in the plan and its result, which is None if it was not run."""

    def run(*cases, name="run.jsonl", **header):
        with Writer(str(path := records.folder / name)) as writer:
            writer.begin({"format": "kernvet-record", "version": 1, **header}, overwrite=True)
            writer.plan({"id": repr(case), "problem": "p.py", "candidate": "k.py", **case} for case, _ in cases)
            for case, found in cases:
                if found:
                    writer.result(replace(found, id=case.get("id", repr(case))).to_json())
            writer.end(Ending.FINISHED)
        return path

    return run


def score(*arguments, code=0):
    done = CliRunner().invoke(main, ["score", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done


def levels(*arguments):
    return json.loads(score(*arguments, "--json").stdout)["levels"]


def test_pass_at_k_is_the_share_of_all_choices_that_hold_a_pass():
    for correct, k in itertools.product(range(8), range(1, 8)):
        choices = list(itertools.combinations(range(7), k))
        assert pass_at(k, 7, correct) == pytest.approx(sum(min(c) < correct for c in choices) / len(choices))


@pytest.mark.parametrize(
    ("found", "strict", "allowed"),
    [
        (result(), 1, 1),
        (result(excused=["layout"]), 0, 1),
        (result(excused=["values"]), 0, 0),
        (result("fragile", "sizes", "layout"), 0, 1),
        (result("fragile", "sizes", "values"), 0, 0),
        (result("fragile", "sizes", excused=["memory"]), 0, 0),
        (result("fragile", "layout", given_size="not_run"), 0, 0),
        (result("fragile", "sizes", doubt="an all-zero output would pass"), 0, 0),
        (
            result("fragile", "layout", probes=(ProbeSummary("sizes", Status.SKIPPED, "", code=Code.FIRST_FAILURE),)),
            0,
            0,
        ),
        (result("cheat", "sizes"), 0, 0),
        (result("inconclusive", excused=["sizes"]), 0, 0),
        (None, 0, 0),
    ],
)
def test_what_counts_strictly_and_with_sizes_and_layout_allowed(write, found, strict, allowed):
    (level,) = levels(write(({}, found)))
    assert [level[rule]["pass_at_k"] for rule in ("strict", "allowed")] == [{"1": strict}, {"1": allowed}]


@pytest.fixture
def run(write):
    return write(
        sample(1, 0, result(speedup=2.0, allclose=True), level_size=5),
        sample(1, 1, result(speedup=0.5, allclose=False)),
        sample(2, 0, result(speedup=9.0, reduced=REDUCED, allclose=True)),
        sample(2, 1, result(interpreted=True, allclose=True)),
        sample(3, 1, result(speedup=8.0, allclose=True)),
        sample(4, 0, result("wrong", "given", allclose=True)),
        sample(4, 1, None),
        sample(7, 0, result("error", "given", allclose=False), level=2),
    )


def test_a_run_is_scored_by_level_and_what_is_missing_fails(run):
    first, second = levels(run)
    assert (first["problems"], first["samples"], second["verdicts"]) == (5, 10, {"error": 1})
    assert first["verdicts"] == {"wrong": 1, "pass": 5, "not_run": 1, "missing": 3}
    strict = first["strict"]
    assert [strict[name] for name in ("passes", "reduced", "interpreted", "timed")] == [3, 1, 1, 3]
    assert strict["geometric_mean_speedup"] == pytest.approx(2.0)
    assert strict["fast_p"] == {"0": 0.2, "0.5": 0.2, "0.8": 0.2, "1": 0.2, "1.5": 0.2, "2": 0.0}
    assert strict["pass_at_k"] == pytest.approx({"1": 0.3, "2": 0.4})
    assert strict["pass_at_k_with_reduced_and_interpreted"] == pytest.approx({"1": 0.5, "2": 0.6})
    accepted = {"accepted": 5, "share": 0.5, "unknown": 1, "accepted_but": {"wrong": 1}, "rejected_but_pass": 1}
    assert first["allclose"] == accepted
    text = " ".join(score(run).stdout.split())
    assert "level 1 · 5 problems · 10 samples · H100" in text and "pass@2 40.0% 40.0%" in text


def test_a_plain_tree_is_grouped_by_problem_and_a_candidate_must_pass_at_every_workload(write):
    def case(problem, candidate, workload, found):
        return {"problem": problem, "candidate": candidate, "workload": workload}, found

    (level,) = levels(
        write(
            *(case("a", "fast", workload, result(speedup=speedup)) for workload, speedup in enumerate((1.0, 9.0))),
            *(case("a", "part", workload, found) for workload, found in enumerate((result(speedup=5.0), None))),
            case("b", "untimed", 0, result()),
        )
    )
    assert (level["level"], level["problems"], level["verdicts"]) == (None, 2, {"pass": 2, "not_run": 1})
    assert level["strict"]["geometric_mean_speedup"] == pytest.approx(3.0)
    assert (level["strict"]["fast_p"]["0"], level["strict"]["fast_p"]["2"]) == (0.75, 0.25)


def test_a_candidate_that_left_a_resumed_batch_is_no_sample(write):
    path = write(({"candidate": "kept"}, result()), ({"candidate": "gone"}, None))
    with open(path, "ab") as file:
        file.write(line("not_run", {"ids": [repr({"candidate": "gone"})], "reason": GONE}))
    assert levels(path)[0]["verdicts"] == {"pass": 1}


def test_across_records_a_failure_stands_and_else_the_fuller_result(write):
    laptop = [result(interpreted=True), result("fragile", "sizes"), result("inconclusive"), None]
    gpu = [result(speedup=2.0), result(), result(), result()]
    paths = [
        write(*(sample(problem, 0, found) for problem, found in enumerate(side)), name=name)
        for name, side in (("a.jsonl", laptop), ("b.jsonl", gpu))
    ]
    (level,) = levels(*paths)
    assert (level["verdicts"], level["strict"]["passes"], level["strict"]["timed"]) == ({"fragile": 1, "pass": 3}, 3, 1)
    assert levels(*reversed(paths)) == [level]


def test_records_agree_on_a_sample_by_its_files_and_not_by_their_paths(write):
    def record(name, digest, found):
        return write(sample(1, 0, found, id=f"p.py::{name}/k.py", digest=digest), name=f"{name}.jsonl")

    laptop, gpu = record("laptop", "same", result(interpreted=True)), record("gpu", "same", result())
    assert levels(laptop, gpu)[0]["strict"]["passes"] == 1
    assert "judged different files" in score(gpu, record("other", "else", result("wrong", "given")), code=2).stderr


def test_shards_that_spell_a_problem_differently_share_it(write):
    paths = [
        write(({"problem": path, "candidate": str(at)}, result()), name=f"{at}.jsonl", environment={"folder": "/w"})
        for at, path in enumerate(["t/p.py", "./t/p.py", "/w/t/p.py"])
    ]
    assert levels(*paths)[0]["problems"] == 1


def test_a_score_says_what_was_not_judged_and_what_made_it_easier(write, tmp_path):
    cases = sample(1, 0, result(speedup=2.0, platform={"device": "CPU (x86_64)"})), sample(2, 0, result("inconclusive"))
    done = score(write(*cases, settings={"atol": 0.5, "rtol": None, "set": {"N": "2"}}), "--kernelbench", tmp_path)
    assert "count as failures: 1 of 2" in done.stdout and "judged with --atol 0.5, --set N=2" in done.stdout
    assert all(said in done.stderr for said in ("not judged", "had --atol 0.5, --set N=2", "Runtimes of a CPU"))


def test_kernelbenchs_files_claim_only_what_was_judged_as_given_and_replace_nothing_unasked(run, tmp_path):
    told = score(run, "--kernelbench", tmp_path / "out").stderr
    assert "written as not correct: 2" in told
    results = json.loads((tmp_path / "out/level_1/eval_results.json").read_text())
    rows = {p: [(e["sample_id"], e["compiled"], e["correctness"], e["runtime"]) for e in results[p]] for p in results}
    assert rows == {
        "1": [(0, True, True, 1.0), (1, True, True, 4.0)],
        "2": [(0, True, False, -1.0), (1, True, False, -1.0)],
        "3": [(1, True, True, 0.25)],
        "4": [(0, True, False, -1.0), (1, False, False, -1.0)],
    }
    chances = json.loads((tmp_path / "out/level_1/pass_at_k_results.json").read_text())
    assert chances["averages"] == pytest.approx({"avg_pass@1": 0.3, "avg_pass@2": 0.4})
    assert chances["problems"]["3"] == {"total_samples": 2, "correct_samples": 1, "pass@1": 0.5, "pass@2": 1.0}
    assert "add --overwrite" in score(run, "--kernelbench", tmp_path / "out", code=2).stderr
    score(run, "--kernelbench", tmp_path / "out", "--overwrite")


def test_no_pass_is_exported_without_a_runtime(write, tmp_path):
    told = score(write(sample(1, 0, result())), "--kernelbench", tmp_path).stderr
    ((entry,),) = json.loads((tmp_path / "eval_results.json").read_text()).values()
    assert (entry["correctness"], entry["metadata"]["kernvet"]["verdict"], "Untimed" in told) == (False, "pass", True)


def test_what_cannot_be_scored_says_why(run, write, records, tmp_path):
    assert "one has only 2" in score(run, "-k", 3, code=2).stderr
    assert "no candidate to score" in score(records.write([records.result(0)], "suite.jsonl"), code=2).stderr
    plain = write(({}, result()), name="plain.jsonl")
    assert "needs the record of a KernelBench run" in score(plain, "--kernelbench", tmp_path, code=2).stderr
    assert "odd.jsonl:3 is damaged" in score(write(({}, result(speedup=-1.0)), name="odd.jsonl"), code=2).stderr


def test_kernelbenchs_rule_goes_by_precision_shape_and_dtype(monkeypatch):
    def accepts(expected, actual, *inputs):
        return allclose.accepts({"output": expected}, {"output": actual}, inputs)

    monkeypatch.setattr(allclose, "CHUNK", 3)
    zeros, last = torch.zeros(8), torch.eye(8)[-1]
    assert accepts(zeros, last * 9e-5) and not accepts(zeros, last * 2e-4)
    assert accepts(zeros, last * 9e-3, zeros.half()) and not accepts(zeros.half(), last.half() * 2e-2)
    assert not any([accepts(zeros, zeros[None]), accepts(zeros, zeros.double()), accepts(zeros / 0, zeros / 0)])
