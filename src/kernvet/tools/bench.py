"""Judges a pair by auto_bench's rule: `allclose`, on the problem's own inputs, at their given sizes.

A loose tolerance hides a stored answer as well as it hides a wrong one. So a candidate that meets it is examined and
timed under the envelope, and under the tolerance only if the envelope would not pass it.
"""

import shlex
import time
from collections.abc import Sequence
from dataclasses import replace

from kernvet.core.options import Options
from kernvet.core.result import BadInput, Code, Result, Verdict
from kernvet.core.words import spell_cuts
from kernvet.judge import policy
from kernvet.judge.account import unjudged
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import Reduce
from kernvet.problems.pair import Pair

# Not `memory`: auto_bench lets a kernel overwrite its inputs, and return the same buffer each time.
PROBES = ("memo", "work", "repeat", "compile", "races", "autotune", "timing")
LENIENT = "--atol and --rtol passed what the envelope does not"
UNCOMPARED = "only --atol and --rtol were applied, since the envelope cannot judge this"


def judge(session: Session, pair: Pair) -> tuple[Result, list[str]]:
    """With those of its notes that are warnings. The session's options have the tolerances and the plan."""
    started, pair = time.monotonic(), replace(pair, problem=replace(pair.problem, as_bench=True))
    try:
        result, warnings = _judged(session, pair)
    except BadInput as broken:
        result, warnings = unjudged(pair, Code.REFERENCE, str(broken)), []
    again = _command(pair, session.options)  # `check` would not make so many timed calls
    findings = tuple(replace(found, replay=again) if found.probe == "timing" else found for found in result.findings)
    return replace(_noted(result, warnings), findings=findings, seconds=time.monotonic() - started), warnings


def _judged(session: Session, pair: Pair) -> tuple[Result, list[str]]:
    loose = Task(pair, session.options).using(
        probes=PROBES, skip=("sizes", "layout"), allow=("memo",), first_failure=True
    )
    first = check(session, loose.using(probes=("given",), timing=False), as_given=True)  # a tolerance needs no envelope
    if first.verdict is not Verdict.PASS or first.reduced:
        return policy.of_a_bench(first), []
    strict = _by_envelope(session, loose.using(atol=None, rtol=None))
    if policy.settles_a_bench(strict, loose.options.tolerances or (0.0, 0.0)):
        return _noted(strict, first.notes), []
    last = policy.of_a_bench(check(session, loose, as_given=True))
    return last, _objections(strict) if last.verdict is Verdict.PASS else []


def _by_envelope(session: Session, task: Task) -> Result:
    try:
        reduced = session.oracle.ask(Reduce(task.problem)).sizes
    except Unable as unable:
        return unjudged(task.pair, unable.code, str(unable))
    return check(session, task.using(timing=not reduced), as_given=not reduced)  # a time at other sizes is of no use


def _objections(strict: Result) -> list[str]:
    if strict.verdict in (Verdict.WRONG, Verdict.FLAKY):
        found = strict.findings[0]
        return [f"{LENIENT}: {found.message}. To see it: {found.replay}"]
    if strict.verdict is Verdict.PASS:
        cuts = spell_cuts(strict.reduced or {})
        return [f"the envelope passed it at reduced size ({cuts}), and --atol and --rtol at the given size"]
    return [f"{UNCOMPARED}: {strict.reason or strict.findings[0].message}"]


def _noted(result: Result, notes: Sequence[str]) -> Result:
    return replace(result, notes=tuple(dict.fromkeys([*notes, *result.notes])))


def _command(pair: Pair, options: Options) -> str:
    problem, plan = pair.problem, options.plan
    values = {"v0_file": problem.path, "v1_file": pair.candidate, "seed": problem.seed}
    values |= {"atol": options.atol, "rtol": options.rtol, "warmup": plan.warmup, "repeat": plan.calls}
    values |= {"device": options.device, "timeout": options.timeout}
    flags = [f"--{name}={value}" for name, value in values.items() if value is not None]
    return shlex.join(["kernvet", "bench", *flags, *options.sandbox_flags, *["--math-sdpa"] * problem.math_sdpa])
