"""`--save`: a folder for each finding, with its inputs and a script that shows it without kernvet."""

import itertools
import os
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from kernvet.core.codec import Blob
from kernvet.core.result import BadInput, Finding, Verdict
from kernvet.judge.evidence import FLAKY_REPEATS
from kernvet.judge.settings import Settings
from kernvet.oracle.client import Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import Question
from kernvet.probes.trial import Trial
from kernvet.process.channel import Message
from kernvet.worker.client import Stopped

LONGEST_NAME = 100  # characters: a case's id may be longer than a file's name can be
UNSEEN = "An access out of bounds need not change a result: on a GPU, run this under compute-sanitizer."
ON_A_GPU = (
    "It takes a GPU, or kernvet's interpreter: Triton's own neither compiles, tunes nor races, and rounds otherwise."
)


def require_folder(path: str) -> None:
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise BadInput(f"--save {path}: {error.strerror}. Name a folder that can be written.") from None
    if not os.access(path, os.W_OK | os.X_OK):
        raise BadInput(f"--save {path}: the folder cannot be written.")


def save(trial: Trial, found: Finding, outcome: Outcome, cases: list[Question], settings: Settings) -> str:
    """Returns the script's path. Raises Unable or OSError."""
    assert settings.save is not None
    if cases[-1].probe == "graph":
        raise Unable("the stand-alone script captures no graph. Use the finding's replay command")
    if trial.pair.problem.workload is not None:
        raise Unable("the stand-alone script reads no definition. Use the finding's replay command")
    case, blobs = cases[-1], list[Blob]()
    told: Message = {"weights": {}, "parameters": {}, "init": "problem"}
    trial.close()
    sitting = trial.sitting(case)
    with suppress(Stopped):  # a candidate that cannot be built has no weights to keep
        told["init"] = "candidate" if sitting.way.init_source < sitting.loaded["init_sources"] - 1 else "problem"
        told["parameters"] = sitting.pairing.parameters(sitting.way.copying)
        sitting.begin(case)
        fields, blobs = sitting.worker.ask("weights")
        told |= fields
    told |= {
        "candidate": trial.pair.candidate,
        "message": found.message,
        "mismatches": [asdict(mismatch) for mismatch in found.mismatches],
        "caveat": _caveat(outcome),
        "repeat": FLAKY_REPEATS if found.verdict is Verdict.FLAKY else 1,
        "conduct": outcome.comparison is not None and outcome.comparison.probe == "memory",
        "poison": case.poison,
        "device": settings.device,
        "environment": dict(trial.pair.environment),
        "precision": trial.precision,
        "tolerances": settings.tolerances,
    }
    plain = [q for q in cases[:-1] if q.sizes == case.sizes and not q.reweighted and q.probe != "gradients"]
    earlier = [] if trial.survey.stateful else [q.id for q in (*plain, *[case] * (case.times - 1))]
    folder = _new_folder(settings.save, f"{Path(trial.pair.candidate).stem}-{case.id}")
    try:
        sitting.ask_oracle("save", case, *blobs, earlier=earlier, folder=str(folder), told=told)
    finally:
        trial.close()
    return str(folder / "show.py")


def _caveat(outcome: Outcome) -> str:
    if BREACHED in outcome.message or (outcome.stopped and outcome.verdict is Verdict.WRONG):
        return UNSEEN
    return ON_A_GPU if outcome.launches.programs else ""


def _new_folder(parent: str, name: str) -> Path:
    """What an earlier run saved stays."""
    stem = re.sub(r"[^\w=.-]+", "-", name)[:LONGEST_NAME]
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := Path(parent, stem if number == 1 else f"{stem}-{number}")).mkdir()
            return folder
    raise AssertionError
