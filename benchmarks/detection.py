"""Faults caught and correct kernels rejected, by kind, beside the fixed rules in use today.

python benchmarks/detection.py [--corpus DIR] [--seeds 5] [--only NAME,...] [--kinds correct,given] [--jobs 2]
"""

import argparse
import csv
import json
import multiprocessing
import os
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from kernvet.core.options import Options, Schedule
from kernvet.judge import replay
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

Row = dict[str, Any]


def read_manifest(corpus: Path) -> list[Row]:
    with open(corpus / "manifest.tsv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    return [row | {"kind": "correct" if row["label"] != "bug" else row["needs"]} for row in rows]


def judge(
    folder: Path, rows: list[Row], seeds: range, with_peers: bool, first_failure: bool, timing: bool
) -> list[Row]:
    """The judge is told two paths and a seed. The label stays here."""
    trials = []
    if first_failure:
        replay.REPLAY_SECONDS = 0.0
    with Session(
        Options(device="cpu", timing=timing, plan=Schedule(budget=0.3), first_failure=first_failure)
    ) as session:
        for seed in seeds:
            for row in rows:
                result = check(
                    session,
                    Task(Pair(Problem(str(folder / "problem.py"), seed), str(folder / row["file"])), session.options),
                )
                # Anything but a pass rejects a correct kernel, and only a failure catches a fault.
                rejected = result.verdict != "pass" if row["kind"] == "correct" else result.verdict.failed
                trials.append(row | {"seed": seed, "result": result.to_json(), "rejected": {"kernvet": rejected}})
    if with_peers:
        import peers

        for trial in trials:
            trial["rejected"] |= peers.rejections(folder / "problem.py", folder / trial["file"], trial["seed"])
    return trials


def print_table(trials: list[Row]) -> None:
    by_kind = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial["kind"] != "correct"):
        by_kind[trial["kind"]].append(trial["rejected"])
    rules = list(trials[0]["rejected"])
    print(f"| | trials | {' | '.join(rules)} |\n|---|{'---|' * (1 + len(rules))}")
    for kind, rejections in by_kind.items():
        title = "correct kernels rejected" if kind == "correct" else f"`{kind}` faults caught"
        counts = (str(sum(rejected[rule] for rejected in rejections)) for rule in rules)
        print(f"| {title} | {len(rejections)} | {' | '.join(counts)} |")


def print_errors(trials: list[Row]) -> None:
    errors = defaultdict(list)
    for trial in trials:
        if trial["rejected"]["kernvet"] == (trial["kind"] == "correct"):
            errors[trial["kind"], f"{trial['problem']}/{trial['file']}"].append(trial)
    for (kind, name), group in sorted(errors.items()):
        result = group[0]["result"]
        why = result["findings"][0]["message"] if result["findings"] else result["reason"] or ""
        print(f"{kind}: {name}, seeds {[trial['seed'] for trial in group]}: {result['verdict']} {why}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--corpus", type=Path, default=Path(__file__).with_name("corpus"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--only", type=lambda text: text.split(","), help="problems")
    parser.add_argument("--kinds", type=lambda text: text.split(","), help="correct, or what a fault needs")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--first-failure", action="store_true", help="the same catches, sooner: no shrinking")
    parser.add_argument("--timing", action="store_true", help="also time briefly, which judges secret draws")
    parser.add_argument("--json", type=Path, help="keep every result in this file")
    options = parser.parse_args()
    problems = defaultdict(list)
    for row in read_manifest(options.corpus):
        if row["problem"] in (options.only or [row["problem"]]) and row["kind"] in (options.kinds or [row["kind"]]):
            problems[options.corpus / row["problem"]].append(row)
    if not problems:
        parser.error("no candidate matches")
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // options.jobs)))
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = [
            pool.submit(judge, *item, range(options.seeds), not options.no_peers, options.first_failure, options.timing)
            for item in problems.items()
        ]
        trials = []
        for job in as_completed(jobs):
            trials += job.result()
            if options.json:
                options.json.write_text(json.dumps(trials))
    print_table(trials)
    print()
    print_errors(trials)


if __name__ == "__main__":
    main()
