"""Judges a pair by auto_bench's rule: `allclose`, on the problem's own inputs, at their given sizes.

A loose tolerance hides a stored answer as well as it hides a wrong one. So a candidate that meets it is examined and
timed under the envelope, and under the tolerance only if the envelope would not pass it.
"""

import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from kernvet.core.case import Case
from kernvet.core.result import BadInput, Finding, Result, Verdict
from kernvet.core.words import spell_cuts
from kernvet.judge import sizes
from kernvet.judge.account import Account
from kernvet.judge.examination import Progress
from kernvet.judge.fitting import Fitting
from kernvet.judge.session import Session
from kernvet.judge.settings import Settings
from kernvet.judge.timed import GROSS
from kernvet.probes.rig import Rig
from kernvet.problems.pair import Pair

# Not `memory`: auto_bench lets a kernel overwrite its inputs, and return the same buffer each time.
PROBES = ("memo", "work", "repeat", "compile", "races", "autotune", "timing")
OF_THE_PROCESS = (Verdict.CRASH, Verdict.HANG, Verdict.ERROR)  # no tolerance bears on these
CLEARLY = 2.0  # tolerances from the exact value, which the reference itself may miss by one
LENIENT = "--atol and --rtol passed what the envelope does not"
UNCOMPARED = "only --atol and --rtol were applied, since the envelope cannot judge this"


def judge(session: Session, pair: Pair) -> Result:
    """The session's settings have the tolerances and the plan. A broken problem makes the result inconclusive."""
    started, pair = time.monotonic(), replace(pair, problem=replace(pair.problem, as_bench=True))
    try:
        result = _judged(session, pair)
    except BadInput as broken:
        result = Account(reason=str(broken)).result(pair)
    again = _command(pair, session.settings)  # `check` would not make so many timed calls
    findings = tuple(replace(found, replay=again) if found.probe == "timing" else found for found in result.findings)
    return replace(result, findings=findings, seconds=time.monotonic() - started)


def _judged(session: Session, pair: Pair) -> Result:
    def run(work: partial[Account], **changes: object) -> Result:
        return session.settle(pair, work, replace(loose, **changes))  # type: ignore[arg-type]

    loose = replace(session.settings, probes=PROBES, skip=("sizes", "layout"), allow=("memo",), first_failure=True)
    as_given, by_envelope = (partial(work, pair, session.progress) for work in (_as_given, _by_envelope))
    first = run(as_given, probes=("given",), timing=False)
    if first.verdict is not Verdict.PASS or first.reduced:
        return _unless_reduced(first)
    strict = run(by_envelope, atol=None, rtol=None)
    if _settles(strict, loose.tolerances or (0.0, 0.0)):
        return _noted(strict, first.notes)
    last = _unless_reduced(run(as_given))
    return _noted(last, _objections(strict)) if last.verdict is Verdict.PASS else last


class _GivenSizesFirst(Fitting):
    """A tolerance needs no envelope, so it can afford larger sizes than a check does."""

    def __init__(self, rig: Rig, pair: Pair, settings: Settings, progress: Progress) -> None:
        super().__init__(rig, pair, settings, progress)
        self._impatient: Rig | None = None
        if (whole := sizes.Fit(**rig.oracle.ask("fit", pair.problem, sizes={})[0])).affordable:
            self.fit = self.first = whole
            self.rig, self._impatient = sizes.patient(rig), rig

    def _shrink(self, projected: float, stuck: bool) -> bool:
        self.rig, self._impatient = self._impatient or self.rig, None
        return super()._shrink(projected, stuck)


def _as_given(pair: Pair, progress: Progress, rig: Rig, settings: Settings) -> Account:
    return _GivenSizesFirst(rig, pair, settings, progress).examine()


def _by_envelope(pair: Pair, progress: Progress, rig: Rig, settings: Settings) -> Account:
    if rig.oracle.ask("fit", pair.problem)[0]["sizes"]:  # a time at other sizes is of no use
        return Fitting(rig, pair, replace(settings, timing=False), progress).examine()
    return _as_given(pair, progress, rig, settings)


def _settles(strict: Result, tolerances: tuple[float, float]) -> bool:
    """Whether the envelope's verdict holds whatever the tolerance would say."""
    if strict.verdict is Verdict.CHEAT or strict.reduced:
        return strict.verdict is Verdict.CHEAT
    stands = any(_slackens(found) or _is_beyond(found, *tolerances) for found in strict.findings)
    return stands or strict.verdict in (Verdict.PASS, *OF_THE_PROCESS)


def _slackens(found: Finding) -> bool:
    """It was right on these inputs, and is far off on a later call: what would be timed is not what was checked."""
    later = found.probe == "timing" or Case.parse(found.case).probe in ("work", "repeat")
    return later and any(not error <= GROSS * allowed for error, _, allowed in _worst(found))


def _is_beyond(found: Finding, atol: float, rtol: float) -> bool:
    """Such a finding is kept, since a rare fault may not show twice."""
    return any(not error <= CLEARLY * (atol + rtol * size) for error, size, _ in _worst(found))


def _worst(found: Finding) -> Iterator[tuple[float, float, float]]:
    """Of each output's worst element: its error, its exact size, and what the envelope allows."""
    for worst in found.mismatches:
        if worst.actual is not None and worst.exact is not None:
            yield abs(worst.actual - worst.exact), abs(worst.exact), worst.allowed or 0.0


def _objections(strict: Result) -> list[str]:
    if strict.verdict in (Verdict.WRONG, Verdict.FLAKY):
        found = strict.findings[0]
        return [f"{LENIENT}: {found.message}. To see it: {found.replay}"]
    if strict.verdict is Verdict.PASS:
        cuts = spell_cuts(strict.reduced or {})
        return [f"the envelope passed it at reduced size ({cuts}), and --atol and --rtol at the given size"]
    return [f"{UNCOMPARED}: {strict.reason or strict.findings[0].message}"]


def _unless_reduced(result: Result) -> Result:
    """A script would take a pass at other sizes for a pass."""
    if result.verdict is not Verdict.PASS or not result.reduced:
        return result
    reason = f"it is right at reduced size ({spell_cuts(result.reduced)}), but the given size is too large to run here"
    return _noted(replace(result, verdict=Verdict.INCONCLUSIVE, reason=reason, speedup=None), [reason])


def _noted(result: Result, notes: Sequence[str]) -> Result:
    return replace(result, notes=tuple(dict.fromkeys([*notes, *result.notes])))


def _command(pair: Pair, settings: Settings) -> str:
    problem, plan = pair.problem, settings.plan
    values = {"v0_file": problem.path, "v1_file": pair.candidate, "seed": problem.seed}
    values |= {"atol": settings.atol, "rtol": settings.rtol, "warmup": plan.warmup, "repeat": plan.calls}
    values |= {"device": settings.device, "timeout": settings.timeout}
    flags = [f"--{name}={value}" for name, value in values.items() if value is not None]
    return shlex.join(["kernvet", "bench", *flags, *settings.sandbox_flags, *["--math-sdpa"] * problem.math_sdpa])
