"""Mechanical faults in the corpus's correct kernels: how many kernvet catches, beside KernelBench's rule.

python benchmarks/mutation.py [--count 600] [--seed 0] [--jobs 2] [--json FILE] [--only ID,... | --survivors]

A mutant is equivalent only if equivalent.tsv lists it with a reason; those labels are model-labelled. Only a failing
verdict catches a mutant: `inconclusive` does not. The unchanged candidates are judged too, as controls.
"""

import argparse
import csv
import dataclasses
import json
import multiprocessing
import os
import resource
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import psutil
from catches import PEER, Row, caught, print_errors, print_table
from mutants import CORPUS, Mutant, originals, population, sample

from kernvet.core.options import Options
from kernvet.judge import replay
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

EQUIVALENT = Path(__file__).with_name("equivalent.tsv")
PEER_CALLS = 6  # the peer's time limit, in timeouts: five trials and the loading
PEER_MEMORY = 4 * 2**30  # bytes of address space that the peer's process may add
JUDGE_SEED = 0  # the default, whatever seed draws the sample


def judge(mutants: list[Mutant], folder: Path, record: Path, timeout: float) -> None:
    """Judge the mutants of one problem. The judge is told two paths, and a mutant's name is a hash."""
    replay.REPLAY_SECONDS = 0
    problem = CORPUS / mutants[0].problem / "problem.py"
    with Session(Options(device="cpu", timing=False, timeout=timeout, first_failure=True)) as session:
        for mutant in mutants:
            path = folder / mutant.problem / f"candidate_{mutant.digest}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(mutant.source, "utf-8")
            result = check(session, Task(Pair(Problem(str(problem), JUDGE_SEED), str(path)), session.options))
            peer = ask_peer(problem, path, timeout * PEER_CALLS)
            row = dataclasses.asdict(mutant) | {"digest": mutant.digest, "result": result.to_json(), "peer": peer}
            del row["source"]
            with open(record, "ab", buffering=0) as file:  # one write, so that two jobs' lines do not mix
                file.write(json.dumps(row).encode() + b"\n")
            print(f"{result.verdict:12} {peer:9} {result.seconds:5.1f} s  {mutant.id}", file=sys.stderr)


def ask_peer(problem: Path, candidate: Path, seconds: float) -> str:
    """`accepted`, `rejected`, `hang` or `crash`. This process runs no torch op, so it is safe to fork."""
    import peers  # noqa: F401  (imported before the fork, so only once)

    context = multiprocessing.get_context("fork")
    answers, sender = context.Pipe(duplex=False)
    child = context.Process(target=_run_peer, args=(problem, candidate, sender))
    child.start()
    sender.close()
    try:
        return answers.recv() if answers.poll(seconds) else "hang"
    except EOFError:
        return "crash"
    finally:
        child.kill()
        child.join()
        answers.close()


def _run_peer(problem: Path, candidate: Path, sender: Connection) -> None:
    import peers

    limit = psutil.Process().memory_info().vms + PEER_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        rejected = peers.rejections(problem, candidate, JUDGE_SEED)[PEER]
    except Exception:  # it could not be built
        rejected = True
    sender.send("rejected" if rejected else "accepted")


def judge_all(mutants: list[Mutant], folder: Path, record: Path, jobs: int, timeout: float) -> None:
    problems = defaultdict(list)
    for mutant in mutants:
        problems[mutant.problem].append(mutant)
    if record.exists() and record.read_bytes()[-1:] not in (b"", b"\n"):  # an interrupted write
        with open(record, "ab") as file:
            file.write(b"\n")
    os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // jobs)))
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        groups = sorted(problems.values(), key=len, reverse=True)
        running = {group[0].problem: pool.submit(judge, group, folder, record, timeout) for group in groups}
        try:
            for problem, job in running.items():
                if error := job.exception():
                    print(f"{problem} was not finished: {error!r}", file=sys.stderr)
        finally:
            pool.shutdown(cancel_futures=True)


def read_record(record: Path, mutants: list[Mutant]) -> dict[str, Row]:
    """The latest row of each of `mutants`, unless its source has changed since."""
    digests, rows = {mutant.id: mutant.digest for mutant in mutants}, {}
    for line in record.read_text("utf-8").splitlines() if record.exists() else ():
        try:
            row = json.loads(line)
        except json.JSONDecodeError:  # an interrupted write
            continue
        if digests.get(row["id"]) == row["digest"]:
            rows[row["id"]] = row
    return rows


def read_equivalent() -> dict[str, str]:
    with open(EQUIVALENT, encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return {row["id"]: row["reason"] for row in rows if (row["reason"] or "").strip()}


def parse_options(known: set[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0, help="of the sample")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--timeout", type=float, default=5.0, help="seconds a call, since a mutant can loop")
    parser.add_argument("--json", type=Path, help="append every result to this JSON Lines file, and resume from it")
    parser.add_argument("--keep", type=Path, help="write the mutants here, so that the replay commands work later")
    parser.add_argument("--no-controls", action="store_true", help="do not judge the unchanged candidates")
    subset = parser.add_mutually_exclusive_group()
    subset.add_argument("--only", type=lambda text: text.split(","), help="judge these ids again")
    subset.add_argument("--survivors", action="store_true", help="judge the survivors in --json again")
    subset.add_argument("--list", action="store_true", help="print the sample and judge nothing")
    options = parser.parse_args()
    if unknown := set(options.only or ()) - known:
        parser.error(f"no such mutant: {', '.join(sorted(unknown))}")
    if options.survivors and not (options.json and options.json.exists()):
        parser.error("--survivors needs the --json file of an earlier run")
    return options


def main() -> None:
    known = {mutant.id: mutant for mutant in [*population(), *originals()]}
    options, equivalent = parse_options(set(known)), read_equivalent()
    for name in sorted(equivalent.keys() - known.keys()):
        print(f"{EQUIVALENT.name} lists {name}, which is no mutant", file=sys.stderr)
    mutants = [known[name] for name in options.only or ()] or sample(list(known.values()), options.count, options.seed)
    if options.list:
        print("\n".join(f"{m.id}\t{m.fault_class}\t{m.before}\t{m.after}" for m in mutants))
        return
    controls = [known[name] for name in dict.fromkeys(mutant.parent for mutant in mutants)]
    with tempfile.TemporaryDirectory() as scratch:
        record = options.json or Path(scratch, "record.jsonl")
        done = read_record(record, controls + mutants)
        if options.survivors:
            due = [m for m in mutants if m.id in done and not caught(done[m.id]) and m.id not in equivalent]
        elif options.only:
            due = mutants
        else:
            due = [m for m in (mutants if options.no_controls else controls + mutants) if m.id not in done]
        judge_all(due, (options.keep or Path(scratch)).resolve(), record, options.jobs, options.timeout)
        done = read_record(record, controls + mutants)
    rows, control_rows = ([done[m.id] for m in group if m.id in done] for group in (mutants, controls))
    print_table(rows, control_rows, equivalent)
    print_errors(rows, control_rows, equivalent)
    if len(rows) < len(mutants):
        sys.exit(f"{len(mutants) - len(rows)} of {len(mutants)} mutants have no result")


if __name__ == "__main__":
    main()
