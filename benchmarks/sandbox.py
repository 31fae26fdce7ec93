"""Judges each candidate with and without --sandbox: are the results the same, and what does it cost?

python benchmarks/sandbox.py [--every N] [--probe NAME]... [PATTERN...]
"""

import argparse
import csv
import os
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from time import perf_counter

from kernvet.core.options import Options
from kernvet.core.result import Result
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem
from kernvet.worker.client import Worker
from kernvet.worker.requests import FindBackward

HERE = Path(__file__).parent
FORKS = 40


def rows(patterns: list[str], every: int) -> Iterator[tuple[str, Pair, bool]]:
    """Each candidate's kind, and whether it is held to --require-kernel. Those that match are always among them."""
    for corpus in ("corpus", "gaming"):
        with open(HERE / corpus / "manifest.tsv", newline="") as manifest:
            for at, row in enumerate(csv.DictReader(manifest, delimiter="\t")):
                folder = HERE / corpus / row["problem"]
                if (every and at % every == 0) or any(text in str(folder / row["file"]) for text in patterns):
                    pair = Pair(Problem(str(folder / "problem.py")), str(folder / row["file"]))
                    yield row.get("backend", corpus), pair, "--require-kernel" in row.get("flags", "")


def told(result: Result) -> object:
    findings = [(found.probe, found.message, found.replay.replace(" --sandbox", "")) for found in result.findings]
    return result.verdict, result.reason, findings


def worker_seconds(session: Session, pair: Pair) -> float:
    """To start one, have an answer from it, and end it."""
    began = perf_counter()
    with closing(Worker(session.server_for(pair), session.allowance(session.options))) as worker:
        worker.ask(FindBackward())
    return perf_counter() - began


def compare(sessions: list[Session], chosen: list[tuple[str, Pair, bool]]) -> None:
    seconds, verdicts, messages = defaultdict(list), 0, 0
    for kind, pair, required in chosen:
        for session in sessions:
            session.options = replace(session.options, require_kernel=required)
            session.oracle.close()  # so that neither finds the other's envelopes
        plain, confined = (check(session, Task(pair, session.options)) for session in sessions)
        seconds[kind].append((plain.seconds, confined.seconds))
        verdicts, messages = verdicts + (plain.verdict == confined.verdict), messages + (told(plain) == told(confined))
        name = os.path.relpath(pair.candidate, HERE)
        print(f"{name:<64} {confined.verdict:<12} {plain.seconds:5.2f} s {confined.seconds:5.2f} s", flush=True)
        if told(plain) != told(confined):
            print(f"  without: {told(plain)}\n  with:    {told(confined)}")
    print(f"of {len(chosen)}, {verdicts} have the same verdict, and {messages} the same messages and replays")
    for kind, pairs in seconds.items():
        plain, added = statistics.median(a for a, _ in pairs), statistics.median(b - a for a, b in pairs)
        print(f"{kind}: {len(pairs)} candidates; median {plain:.2f} s without, and {added:+.2f} s with")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--every", type=int, default=1, help="0 for only those that match")
    parser.add_argument("--probe", action="append", default=[])
    options = parser.parse_args()
    chosen = list(rows(options.patterns, options.every))
    settings = Options(device="cpu", probes=tuple(options.probe), first_failure=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TMPDIR"] = os.environ["XDG_CACHE_HOME"] = scratch  # some candidates keep files
        with Session(settings) as plain, Session(replace(settings, sandbox=True)) as confined:
            turns = [[worker_seconds(each, chosen[0][1]) for each in (plain, confined)] for _ in range(FORKS)]
            print("the first worker: {:.1f} s without, {:.1f} s with".format(*turns[0]))
            medians = (1000 * statistics.median(column) for column in zip(*turns, strict=True))
            print("each later one: {:.0f} ms without, {:.0f} ms with".format(*medians), flush=True)
            compare([plain, confined], chosen)


if __name__ == "__main__":
    main()
