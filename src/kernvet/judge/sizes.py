"""The sizes at which a candidate is judged, and what a failure at reduced sizes says about the given ones."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace

from kernvet.core.result import HELD, UNTRIED, BadInput, Finding, Verdict
from kernvet.core.stop import StopKind
from kernvet.judge.branches import on_a_branch
from kernvet.judge.evidence import run_alone
from kernvet.judge.literals import specialisation
from kernvet.oracle.client import Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import Question
from kernvet.probes.rig import Rig
from kernvet.probes.trial import Trial
from kernvet.problems.pair import Pair

PATIENT_WORK = 20.0  # for an interpreted call where nothing smaller will do, in about seconds
LARGEST_TILE = 128  # a kernel may rightly assume that the batch fills whole tiles, if the given one does
WHOLE_GROUPS = 8 * LARGEST_TILE  # or groups of them, as in a grouped product; a smaller batch then leaves tiles out
# What a candidate cannot mean as "not this size".
BLUNDERS = (
    "NameError",
    "UnboundLocalError",
    "AttributeError",
    "ImportError",
    "ModuleNotFoundError",
    "TypeError",
    "SystemExit",
)
# What Triton's compiler says of a kernel that no size would mend. The given sizes may still launch another kernel.
ILL_FORMED = (
    "unsupported AST node type",
    "unsupported tensor index",
    "Unsupported ptr type",
    "Cannot bitcast",
    "Cannot have `return`",
    "Cannot access global variable",
    "must be of type tl.constexpr",
    "is not a constexpr",
    "must have equal ranks",
    "rank mismatch",
    "cannot be block type",
    "Did you forget to add @triton.jit",
    "nested function definition",
    "simultaneous multiple comparison",
    "iterators are currently supported",
    "required positional argument",
    "unexpected keyword argument",
    "positional arguments but",
    "multiple values for argument",
)
NO_BRANCH_TAKEN = ("UnboundLocalError", "NoneType")  # blunders that a test of the size, with no `else`, can cause
AT_REDUCED_SIZE = {
    UNTRIED: "at reduced size (given size not run): ",
    HELD: "at reduced size (a draw at the given size held): ",
}


@dataclass(frozen=True)
class Fit:
    """The sizes that were cut, and what the problem then costs."""

    sizes: Mapping[str, int]
    load: float = 0.0
    affordable: bool = True


def patient(rig: Rig) -> Rig:
    return replace(rig, limits=replace(rig.limits, work=PATIENT_WORK))


def is_refusal(outcome: Outcome) -> bool:
    return _raised_none_of(outcome, BLUNDERS + ILL_FORMED)


def _raised_none_of(outcome: Outcome, phrases: tuple[str, ...]) -> bool:
    stopped = outcome.stopped
    if stopped is None or stopped.kind is not StopKind.RAISED or outcome.on_import:
        return False
    return not any(words in stopped.message for words in phrases)


def only_reduced(found: Finding, given_size: str = UNTRIED) -> Finding:
    told = found.message.removeprefix(AT_REDUCED_SIZE.get(found.given_size or "", ""))
    return replace(found, verdict=Verdict.FRAGILE, message=AT_REDUCED_SIZE[given_size] + told, given_size=given_size)


def weighed(found: Finding, trial: Trial, pair: Pair, fit: Fit, outcome: Outcome, cases: list[Question]) -> Finding:
    """A failure at reduced sizes stands only if the given ones would fail too, as far as can be seen."""
    given, cuts = (
        trial.rig.oracle.ask(verb, pair.problem)[0][key] for verb, key in (("open", "given"), ("batch_cuts", "cuts"))
    )
    raised = outcome.stopped if outcome.verdict is Verdict.ERROR and not outcome.on_import else None
    branched = raised is not None and on_a_branch(pair.candidate, f"{raised.message}\n{raised.log}")
    blunder = outcome.verdict is Verdict.ERROR and not _raised_none_of(outcome, BLUNDERS)
    if blunder and not branched and not any(words in outcome.message for words in NO_BRANCH_TAKEN):
        return found
    changed = fit.sizes if blunder else cuts[0] if cuts else {}
    if hint := specialisation(pair.candidate, {name: given[name] for name in changed}):
        return only_reduced(replace(found, hint=found.hint or hint))
    # Two small batches say nothing of a branch that only small batches take.
    return found if not branched and _persists(trial, pair, fit, cuts, outcome, cases) else only_reduced(found)


def _persists(
    trial: Trial, pair: Pair, fit: Fit, cuts: list[Mapping[str, int]], outcome: Outcome, cases: list[Question]
) -> bool:
    """Whether it shows at two values of the batch, with all other sizes as given.

    The largest that can be afforded are tried, up to a whole tile: a kernel may split a batch that it knows is large.
    """
    if outcome.verdict is Verdict.HANG:  # a hang is not replayed
        return fit.sizes in cuts
    seen = [(fit.sizes, outcome)] if fit.sizes in cuts else []
    unwritten = _turns_on_poison(trial, pair, fit, outcome, cases)
    tiles = [cut for cut in cuts if min(cut.values()) <= max(LARGEST_TILE, min(fit.sizes.values()) if seen else 0)]
    tiles = [cut for cut in tiles if not unwritten or min(cut.values()) >= WHOLE_GROUPS]
    for cut in (cut for cut in tiles if cut != fit.sizes):
        if len(seen) == 2 or not all(_tells(found, outcome, sizes, unwritten) for sizes, found in seen):
            break
        found = _run_at(trial, pair, cut, cases)
        seen += [] if found.stopped and found.stopped.kind is StopKind.SLOW else [(cut, found)]
    return len(seen) == 2 and all(_tells(found, outcome, sizes, unwritten) for sizes, found in seen)


def _turns_on_poison(trial: Trial, pair: Pair, fit: Fit, outcome: Outcome, cases: list[Question]) -> bool:
    """Later kernels can hide that an intermediate was left unwritten, but the result then follows what it held."""
    if outcome.comparison is None or not outcome.differs_in_values:
        return False
    if not all(math.isfinite(mismatch.actual or 0) for mismatch in outcome.comparison.mismatches):
        return True  # either poison can overflow
    poison = "nan" if cases[-1].poison == "finite" else "finite"
    other = _run_at(trial, pair, fit.sizes, [*cases[:-1], replace(cases[-1], poison=poison)])
    return _worst_elements(other) != _worst_elements(outcome)


def _worst_elements(outcome: Outcome) -> list[str]:
    """To three digits, since the order of atomics may vary."""
    mismatches = outcome.comparison.mismatches if outcome.comparison else ()
    return [f"{mismatch.output} {mismatch.actual or 0:.3g}" for mismatch in mismatches]


def _run_at(trial: Trial, pair: Pair, sizes: Mapping[str, int], cases: list[Question]) -> Outcome:
    rig = replace(patient(trial.rig), precision=trial.precision)
    try:
        with closing(Trial(rig, replace(pair, problem=pair.problem.at(sizes)))) as other:
            return run_alone(other, cases, 0)
    except (BadInput, Unable) as unable:
        return Outcome(cases[-1], skipped=str(unable))


def _tells(found: Outcome, first: Outcome, cut: Mapping[str, int], unwritten: bool) -> bool:
    overran = (found.stopped is not None and found.stopped.kind is StopKind.FAULT) or 0 in found.launches.programs
    unwritten |= found.comparison is not None and any(m.look == "unwritten" for m in found.comparison.mismatches)
    assumed = WHOLE_GROUPS if unwritten else LARGEST_TILE if overran else 0
    return found.verdict is first.verdict and min(cut.values()) >= assumed
