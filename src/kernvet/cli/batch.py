"""`kernvet batch`"""

import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, redirect_stdout
from dataclasses import asdict, replace
from functools import cache
from typing import Any

import click

from kernvet.batch import discovery, executors
from kernvet.batch.executor import Executor, Submission
from kernvet.batch.pool import Pool
from kernvet.batch.resume import FREE, Ledger, default_record
from kernvet.batch.run import digest_of, planned, results
from kernvet.cli import check, console, options
from kernvet.cli.options import Lists
from kernvet.core.codec import restored
from kernvet.core.options import Options
from kernvet.core.result import BadInput, Result, Verdict, exit_code
from kernvet.core.words import listed
from kernvet.judge.save import require_folder
from kernvet.problems import neighbours
from kernvet.problems.pair import Problem
from kernvet.records.format import Fields
from kernvet.records.reader import Record
from kernvet.records.scores import levels_of, scores
from kernvet.reports import terminal
from kernvet.reports.scores import report as score_report
from kernvet.reports.text import plain

Shard = tuple[int, int]
OF_ONE_DEFINITION = ("workloads_file", "uuids")
CONFINED = click.Option(["--sandbox/--no-sandbox"], default=True, help=f"{options.CONFINES}  [default: sandbox]")
OF_CHECK = [CONFINED if p.name == "sandbox" else p for p in check.check.params if isinstance(p, click.Option)]


class Printer:
    """Each result as it ends, the progress, and the tally."""

    def __init__(self, total: int, as_json: bool) -> None:
        self.counts = Counter[Verdict]()
        self._total, self._as_json, self._resumed, self._began = total, as_json, 0, time.monotonic()
        self._out, self._errors = console.console_on(sys.stdout), console.console_on(sys.stderr)
        self._progress = console.Progress()
        self._progress.subject = "judged"
        self._mechanisms: set[str] = set()  # the nodes of a cluster may differ

    def show(self, result: Fields, resumed: bool = False) -> None:
        self.counts[Verdict(result["verdict"])] += 1
        self._resumed += resumed
        if not resumed and (mechanism := result["sandbox"]) and mechanism not in self._mechanisms:
            self._mechanisms.add(mechanism)
            self._errors.print(plain(terminal.CONFINEMENTS[mechanism], "dim"))
        if self._out.is_terminal:
            self.close()
        if self._as_json:
            print(json.dumps(result), file=self._out.file, flush=True)
        else:
            self._out.print(terminal.brief(restored(Result, result)))

    def tick(self) -> None:
        judged = self.counts.total() - self._resumed
        self._progress(terminal.progress(self.counts, self._total, judged, time.monotonic() - self._began))

    def warn(self, text: str) -> None:
        self._errors.print(plain(text, "yellow"))

    def scores(self, record: str) -> None:
        self.close()
        self._out.print("", score_report(scores(levels_of([Record(record)]))), sep="\n")

    def end(self, record: str | None) -> None:
        self.close()
        if record:
            self._errors.print(plain(f"The record is {record}", "dim"))
        tally = terminal.batch_tally(self.counts, self._resumed, time.monotonic() - self._began)
        self._errors.print(tally) if self._as_json else self._out.print("", tally, sep="\n")

    def close(self) -> None:
        self._progress.close()


def _shard(ctx: click.Context, param: click.Parameter, text: str) -> Shard:
    match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise click.BadParameter(f"{text!r} is not I/N with I from 1 to N, such as 2/8.")
    return int(match[1]), int(match[2])


@click.command(params=[option for option in OF_CHECK if option.name not in (*OF_ONE_DEFINITION, "mode", "verbose")])
@click.argument("folder", metavar="DIR")
@click.option("--problems", metavar="DIR", help="KernelBench's problems, if DIR is one of its runs.")
@click.option(
    "--mode",
    type=click.Choice(["eval", "train"]),
    help="The mode of both models.  [default: eval; with --problems train, as in KernelBench's harness]",
)
@click.option(
    "--jobs",
    type=click.IntRange(1, executors.MOST_JOBS),
    metavar="N",
    help="Candidates at a time.  [default: one a GPU; on a CPU, what its cores and memory hold]",
)
@click.option("--resume", is_flag=True, help="Keep the results of an earlier run whose files have not changed.")
@click.option("--shard", metavar="I/N", default="1/1", callback=_shard, help="Judge only the Ith of N parts.")
@click.option("--ray", metavar="ADDRESS", help="Judge on this Ray cluster, which must be running.")
def batch(folder: str, as_json: bool, resume: bool, jobs: int | None, ray: str | None, **chosen: Any) -> None:
    """Judge every candidate below DIR.

    Those are the files beside each problem.py, the solutions of each definition, and a KernelBench run's kernels.

    Exits 0 if all pass, 1 if any fails, else 3 if any is inconclusive, as a broken problem's are; 2 on wrong usage.
    """
    extent = {name: chosen.pop(name) for name in ("problems", "shard", "flags", "sweep", "workload_tolerance")}
    asked = console.logbook(chosen)
    if resume and asked.overwrite:
        raise click.UsageError("--resume keeps the record that --overwrite would replace. Choose one.")
    chosen["mode"] = chosen["mode"] or ("eval" if extent["problems"] is None else "train")
    like, settings = options.split("", **chosen)
    told = asdict(settings) | {"seed": like.seed, "mode": like.mode, "set": like.overrides, "math_sdpa": like.math_sdpa}
    told |= {name: extent[name] for name in ("shard", "workload_tolerance")}
    with console.ending():
        executors.require_usable(settings, ray)
        tasks, cases = _plan(folder, like, settings, **extent)
        if settings.save is not None:
            require_folder(settings.save)
        path = asked.path or _default_record(folder, extent, told)
        log = Ledger(path, overwrite=asked.overwrite or not asked.path, fail_fast=asked.fail_fast)
        with console.kept(log), closing(printer := Printer(len(tasks), as_json)):
            _begin(log, told | {"fail_fast": log.fail_fast}, cases, resume, printer)
            left = {
                case["id"]: (task, case) for task, case in zip(tasks, cases, strict=True) if log.is_left(case["id"])
            }
            del tasks, cases
            if left and not log.stopped:
                with redirect_stdout(sys.stderr):  # Ray prints there when an actor dies
                    _judge(executors.executor(settings, jobs, ray, len(left)), settings, left, log, printer)
            if not as_json and not log.stopped and extent["shard"][1] == 1 and os.path.isfile(path):
                printer.scores(path)  # a part of a run would count the rest as failures
            printer.end(None if asked.path else path)
    sys.exit(exit_code(printer.counts))


def _plan(
    folder: str,
    like: Problem,
    settings: Options,
    problems: str | None,
    shard: Shard,
    flags: Lists,
    sweep: Lists,
    workload_tolerance: bool,
) -> tuple[list[Submission], list[Fields]]:
    found = discovery.pairs_in(folder, problems)
    if left := discovery.passed_over(folder, found):
        told = f"Passed over, by their names or places: {listed(left)}."
        console.console_on(sys.stderr).print(plain(told, "yellow"))
    if not found:
        raise BadInput(
            f"{folder} holds no problem.py or task.yml with a candidate, no solution and no KernelBench run."
        )
    tasks, cases, sources = [], [], cache(lambda path: neighbours.sources_of(replace(like, path=path)))
    for pair in found:
        if discovery.shard_of(pair.candidate, folder, shard[1]) == shard[0]:
            problem = replace(like, path=pair.problem, workload=pair.workload)
            terms = options.tolerances(problem, settings) if workload_tolerance and pair.workload else {}
            for varied in options.pairs(problem, [pair.candidate], flags, sweep):
                task, case = planned(varied, settings, terms, sources(pair.problem))
                tasks.append(task)
                cases.append(case | pair.labels)
    return tasks, cases


def _default_record(folder: str, extent: Fields, told: Fields) -> str:
    """However its folders are spelled."""
    extent = extent | {"problems": extent["problems"] and os.path.abspath(extent["problems"])}
    return default_record(os.path.abspath(folder), extent, {key: told[key] for key in told if key not in FREE})


def _begin(log: Ledger, settings: Fields, cases: Sequence[Fields], resume: bool, printer: Printer) -> None:
    command = ["kernvet", *sys.argv[1:]]
    if resume:
        for result in log.resume(command, settings, cases):
            printer.show(result, resumed=True)
    else:
        log.begin(command, settings, flag="--resume or --overwrite")
        log.plan(cases)


def _judge(
    executor: Executor, settings: Options, left: dict[str, tuple[Submission, Fields]], log: Ledger, printer: Printer
) -> None:
    with Pool(executor, printer.warn) as pool, closing(results(pool, [task for task, _ in left.values()])) as ending:
        log.require_device(executor.device)
        for result in ending:
            if result:
                task, case = left.pop(result.id)
                log.confirm(case, digest_of(task.pair, settings))
                log.result(fields := result.to_json())
                printer.show(fields)
            if log.stopped:
                break
            printer.tick()
