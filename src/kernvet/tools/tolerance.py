"""Asks an oracle what tolerance a problem needs. No candidate runs."""

from dataclasses import replace

from kernvet.contracts.advice import Advice
from kernvet.judge.session import Session
from kernvet.judge.sizes import cuts, too_large
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import Describe, MeasureNeeds, Open, Reduce, Rule
from kernvet.problems.pair import Problem, require_file

REDUCED = "these figures hold at the reduced sizes; longer sums need more. --set NAME=VALUE keeps a size from being cut"


def advise(session: Session, problem: Problem) -> Advice:
    """Raises BadInput if the problem is broken."""
    require_file(problem.path)
    session.start()
    oracle, options = session.oracle, session.options
    advice = Advice(problem.path, problem.seed, problem.mode, options.precision)
    try:
        session.progress("loading and sizing the problem")
        opened = oracle.ask(Open(problem))
        advice, fit = replace(advice, platform=opened.platform), oracle.ask(Reduce(problem))
        if not fit.affordable:
            return replace(advice, reason=too_large(problem))
        session.progress("measuring the rounding")
        needs = oracle.ask(MeasureNeeds(problem.at(fit.sizes), Rule(options.precision, options.tolerances)))
        described = oracle.ask(Describe(problem.at(fit.sizes)))
    except Unable as unable:
        return replace(advice, reason=str(unable))
    return replace(
        advice,
        outputs=tuple(needs.outputs),
        reason=needs.reason,
        draws=needs.draws,
        notes=(*([REDUCED] if fit.sizes else []), *needs.notes, *described.notes, *session.caveats(opened)),
        config=described.config,
        reduced=cuts(opened, fit.sizes),
    )
