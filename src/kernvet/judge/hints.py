"""What else is worth knowing about a failure. Each hint rests on what was run or read, not on a guess."""

from contextlib import closing
from dataclasses import replace

from kernvet.core.result import BadInput
from kernvet.oracle.client import Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.trial import Trial
from kernvet.problems.text import skim


def hint(trial: Trial, outcome: Outcome) -> str | None:
    if outcome.on_import and "SyntaxError" in outcome.message:
        return _fenced(trial.pair.candidate)
    if outcome.comparison is None or not outcome.differs_in_values:
        return None
    if like := outcome.comparison.behaves_like:
        return f"this is the error of {like} arithmetic, and --precision {like} allows it"
    fits = outcome.comparison.fits
    small = fits and f"the error is small enough for --precision {fits}, but does not look like its rounding"
    return trial.pairing.hint() or _other_mode(trial, outcome) or small


def _fenced(path: str) -> str | None:
    """A model's answer is often saved whole."""
    for number, line in enumerate(skim(path).split("\n"), 1):
        if line.startswith("```"):
            return f"line {number} is a Markdown fence. Keep only the code between the fences"
    return None


def _other_mode(trial: Trial, outcome: Outcome) -> str | None:
    problem = trial.pair.problem
    if not trial.survey.has_modes or outcome.case.probe != "given":
        return None
    mode = "train" if problem.mode == "eval" else "eval"
    try:
        with closing(Trial(trial.rig, replace(trial.pair, problem=replace(problem, mode=mode)))) as other:
            held = other.attempt(outcome.case, diagnose=False).held
    except (BadInput, Unable):  # the reference does not run in that mode
        return None
    return f"this case passes with --mode {mode}" if held else None
