"""`--save`: a folder for each finding, with its inputs and a script that shows it without kernvet."""

import itertools
import os
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from kernvet.core.case import Case
from kernvet.core.codec import Garbled
from kernvet.core.result import BadInput, Finding, Verdict
from kernvet.judge.replay import FLAKY_REPEATS
from kernvet.judge.runner import Runner
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import CaseRef, Save
from kernvet.probes.outcome import Outcome
from kernvet.worker.client import Stopped, malformed
from kernvet.worker.requests import ReadWeights

LONGEST_NAME = 100  # characters: a case's id may be longer than a file's name can be
UNSEEN = "An access out of bounds need not change a result: on a GPU, run this under compute-sanitizer."
ON_A_GPU = (
    "It takes a GPU, or kernvet's interpreter: Triton's own neither compiles, tunes nor races, and rounds otherwise."
)
WITH_NVCC = "It takes a GPU and nvcc. Without them, the finding's own command replays it on the CPU."


def require_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise BadInput(f"--save {path}: {error.strerror}. Name a folder that can be written.") from None
    if not os.access(path, os.W_OK | os.X_OK):
        raise BadInput(f"--save {path}: the folder cannot be written.")


def save(runner: Runner, found: Finding, outcome: Outcome, cases: Sequence[Case]) -> str:
    """Returns the script's path. Raises Unable, Stopped or OSError."""
    case, pair = cases[-1], runner.task.pair
    assert runner.options.save is not None
    if case.probe == "graph":
        raise Unable("the stand-alone script captures no graph. Use the finding's replay command")
    if case.limit:
        raise Unable("the stand-alone script keeps to what the problem states. Use the finding's replay command")
    if pair.problem.workload is not None:
        raise Unable("the stand-alone script reads no workload. Use the finding's replay command")
    plain = [c for c in cases[:-1] if c.sizes == case.sizes and not c.reweighted and c.probe != "gradients"]
    of_conduct = outcome.comparison is not None and outcome.comparison.probe == "memory"
    request = Save(
        CaseRef(pair.problem, case.id),
        folder="",
        earlier=[] if runner.survey.stateful else [c.id for c in (*plain, *[case] * (case.times - 1))],
        candidate=pair.candidate,
        message=found.message,
        mismatches=found.mismatches,
        caveat=_caveat(outcome),
        repeat=FLAKY_REPEATS if found.verdict is Verdict.FLAKY else 1,
        poison=case.poison,
        device=runner.options.device,
        environment=pair.environment,
        rule=replace(runner.rule, conduct="inputs" if of_conduct else None),
    )
    runner.close()
    with closing(runner):
        candidate, setup = runner.candidate(case), runner.setup
        with suppress(Stopped):  # a candidate that cannot be built has no weights to keep
            request = replace(request, counterparts=candidate.build().counterparts(setup.copying))
            candidate.begin(case)
            request = replace(request, weights=candidate.worker.ask(ReadWeights()))
        if candidate.loaded and setup.init_source < candidate.loaded.init_sources - 1:
            request = replace(request, init="candidate")
        request = replace(request, ref=candidate.ref(case))
    folder = _new_folder(runner.options.save, f"{Path(pair.candidate).stem}-{case.id}")
    try:
        runner.oracle.ask(replace(request, folder=str(folder)))
    except Garbled as garbled:
        raise malformed(str(garbled)) from None
    return str(folder / "show.py")


def _caveat(outcome: Outcome) -> str:
    if (outcome.comparison and outcome.comparison.overran) or (outcome.stop and outcome.verdict is Verdict.WRONG):
        return UNSEEN
    if outcome.launches.is_cuda:
        return WITH_NVCC
    return ON_A_GPU if outcome.launches.programs else ""


def _new_folder(parent: str, name: str) -> Path:
    """What an earlier run saved stays."""
    stem = re.sub(r"[^\w=.-]+", "-", name)[:LONGEST_NAME]
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := Path(parent, stem if number == 1 else f"{stem}-{number}")).mkdir()
            return folder
    raise AssertionError
