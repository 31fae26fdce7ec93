"""Asks an oracle what tolerance a problem needs. No candidate runs."""

from dataclasses import replace

from kernvet.contracts.advice import Advice, Need
from kernvet.core.codec import restored
from kernvet.judge.opening import TOO_LARGE, Opening
from kernvet.judge.session import Session
from kernvet.oracle.client import Unable
from kernvet.problems.pair import Problem, require_file

REDUCED = "these figures hold at the reduced sizes; longer sums need more. --set NAME=VALUE keeps a size from being cut"


def advise(session: Session, problem: Problem) -> Advice:
    """Raises BadInput if the problem is broken."""
    require_file(problem.path)
    oracle, settings, progress = session.rig().oracle, session.settings, session.progress
    advice = Advice(problem.path, problem.seed, problem.mode, settings.precision)
    try:
        progress("loading and sizing the problem")
        opened = Opening(oracle, problem)
        advice = replace(advice, platform=opened.platform)
        fit, _ = oracle.ask("fit", problem)
        if not fit["affordable"]:
            return replace(advice, reason=TOO_LARGE)
        progress("measuring the rounding")
        sized = problem.at(fit["sizes"])
        measured, _ = oracle.ask("tolerance", sized, precision=settings.precision, tolerances=settings.tolerances)
        described, _ = oracle.ask("describe", sized)
    except Unable as unable:
        return replace(advice, reason=str(unable))
    reduced = opened.cuts(fit["sizes"])
    notes = [*([REDUCED] if reduced else []), *measured.get("notes", ()), *described["notes"], *opened.notes]
    return replace(
        advice,
        outputs=tuple(restored(Need, need) for need in measured.get("outputs", ())),
        reason=measured.get("reason"),
        draws=measured.get("draws", 0),
        notes=tuple(notes),
        config=described["config"],
        reduced=reduced,
    )
