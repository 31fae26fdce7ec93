"""Audits one problem, step by step."""

import math
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kernvet.contracts.comparison import KERNELBENCH_FULL, KERNELBENCH_HALF
from kernvet.core.case import Case
from kernvet.core.result import BadInput, Code, Finding, Unchecked
from kernvet.judge import policy
from kernvet.judge.runner import Runner
from kernvet.judge.session import Session
from kernvet.judge.sizes import cuts, too_large
from kernvet.judge.task import Task
from kernvet.oracle.audit import shortcut as requests
from kernvet.oracle.audit.shortcut import CONSTANTS, Rule, Score, Shortcut
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import CaseRef, Describe, Open, Reduce, Sizes, Variant
from kernvet.probes.given import Given
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import NoCases, Probe
from kernvet.probes.values import Values
from kernvet.problems.pair import Pair, Problem, require_file
from kernvet.tools.audit import wording
from kernvet.tools.audit.found import Attempt, Audit, Harness, best, shortcuts_of, weaknesses

WEIGHTS = Case("weights", "distinct")
TELLING = ("weights/distinct", "given/0", "values/signed")  # the cases on which an effect is looked for
FAR_OUT = 1000.0  # times the tolerance: a shortcut that far off is not followed to other sizes
STEADY = 1.5  # an error that changes by less between two sizes has no trend: draws differ as much
LARGEST_EXPONENT = 200.0  # short of overflow
TOTAL_LOAD = 64.0  # for all parameters together, where 1 is the largest problem that is judged as given
LEAST_PARAMETERS = 16
DRAWS = 5  # as in KernelBench


# Puts to each shortcut the cases that `check` would, until one catches it.


class Checking:
    def __init__(self, runner: Runner, progress: Callable[[str], None]) -> None:
        self.runner, self.progress = runner, progress
        weights = enumerate(runner.survey.inventory.weights)
        self._randomised = [n for n, w in weights if w.starts_constant and w.kept]

    def run(self, attempts: list[Attempt]) -> None:
        given, values = self._cases(Given()), self._cases(Values())
        for case in (*given, *([WEIGHTS] if self._randomised else []), *values):
            self._put(case, [a for a in attempts if not a.caught and not _spared(a, case)])
        self._look_for_effects([a for a in attempts if not a.caught and a.shortcut.kind in ("input", "parameter")])

    def _cases(self, probe: Probe) -> list[Case]:
        try:
            cases = probe.cases(self.runner)
        except NoCases:
            return []
        return cases[: probe.affordable(self.runner, len(cases))]

    def _ref(self, case: str) -> CaseRef:
        return CaseRef(self.runner.problem, case, Variant(self._randomised if case == WEIGHTS.id else ()))

    def _put(self, case: Case, attempts: list[Attempt]) -> None:
        if not attempts:
            return
        self.progress(f"trying shortcuts on {case.id}")
        try:
            label, comparisons = self.runner.oracle.ask(requests.Put(self._ref(case.id), shortcuts_of(attempts)))
        except Unable:
            if case.own:
                raise
            return  # `check` skips it too
        for attempt, comparison in zip(attempts, comparisons, strict=True):
            earlier = (stray for o in attempt.outcomes if case.own and o.comparison for stray in o.comparison.strays)
            outcome = Outcome(case, label, comparison.in_light_of(earlier))
            attempt.outcomes.append(policy.decide(outcome, policy.Facts(self.runner.options)))

    def _look_for_effects(self, attempts: list[Attempt]) -> None:
        """One way to leave a thing out answers for the others."""
        asked = list({attempt.shortcut.name: attempt for attempt in attempts}.values())
        usable = {outcome.case.id for attempt in attempts for outcome in attempt.outcomes}
        for case in (case for case in TELLING if case in usable):
            self.progress("looking for what has no effect")
            effects = (
                self.runner.oracle.ask(requests.FindEffects(self._ref(case), shortcuts_of(asked))) if asked else []
            )
            asked = [attempt for attempt, effect in zip(asked, effects, strict=True) if not effect]
        for attempt in attempts:
            attempt.no_effect = attempt.shortcut.name in {found.shortcut.name for found in asked}


def _spared(attempt: Attempt, case: Case) -> bool:
    """With the first weights, leaving one as it starts is the reference itself: one such case says it all."""
    return attempt.shortcut.trivial and case.id not in TELLING[:2]


# Guesses a shortcut's error at the given sizes from two smaller ones. A guess can only make a result unsure.


def projected(share: float, small: float, large: float, reach: float) -> float | None:
    """After `reach` further steps like that from `small` to `large`. None if there is no trend."""
    if not all(0 < error < math.inf for error in (small, large)):
        return None
    step = math.log(large / small)
    return share * math.exp(min(step * reach, LARGEST_EXPONENT)) if abs(step) > math.log(STEADY) else None


# Which of a problem's shortcuts are tried.


def choose(shortcuts: list[Shortcut], only: Sequence[str], load: float) -> tuple[list[Shortcut], str]:
    """With what was left out, if anything. All that `only` names is tried. Raises Unable."""
    if only:
        named = [shortcut for shortcut in shortcuts if {shortcut.kind, shortcut.name} & set(only)]
        absent = [name for name in only if not any(name in (shortcut.kind, shortcut.name) for shortcut in named)]
        lacking = f"the problem offers no shortcut {absent[0]}" if absent else ""
        if not named:
            raise Unable(lacking)
        return named, lacking
    names = list(dict.fromkeys(shortcut.name for shortcut in shortcuts if shortcut.kind == "parameter"))
    count = max(LEAST_PARAMETERS, int(TOTAL_LOAD / load)) if load else len(names)
    if count >= len(names):
        return shortcuts, ""
    kept = {names[at * (len(names) - 1) // (count - 1)] for at in range(count)}  # from the first layer to the last
    untried = f"only {count} of {len(names)} parameters were tried, to save time; --only parameter tries them all"
    return [shortcut for shortcut in shortcuts if shortcut.kind != "parameter" or shortcut.name in kept], untried


def audit(session: Session, problem: Problem, *, only: Sequence[str] = (), own_mode: bool = False) -> Audit:
    """`only` names shortcuts or their kinds. With `own_mode`, the harness chooses the mode. Raises BadInput."""
    require_file(problem.path)
    session.progress("loading and sizing the problem")
    auditing, started = Auditing(session, problem, only), time.monotonic()
    try:
        auditing.run(own_mode)
    except Unable as unable:
        auditing.learn(reason=str(unable))
    reason = auditing.result.reason
    notes = tuple(dict.fromkeys([*([reason] if reason else []), *auditing.notes]))
    return replace(auditing.result, notes=notes, seconds=time.monotonic() - started)


def unaudited(problem: Problem, reason: str | None = None) -> Audit:
    identity = Pair(problem, "audit").id, problem.path, problem.path
    verdict, _ = policy.conclude((), [Unchecked(Code.REFERENCE, reason or "")])
    return Audit(*identity, verdict, problem.seed, problem.mode, reason, notes=(reason,) if reason else ())


class Auditing:
    def __init__(self, session: Session, problem: Problem, only: Sequence[str]) -> None:
        session.start()
        self.session, self.oracle, self.options, self.progress = (
            session,
            session.oracle,
            session.options,
            session.progress,
        )
        self.problem, self.only = problem, only
        self.result, self.notes = unaudited(problem), list[str]()

    def learn(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)

    def run(self, own_mode: bool) -> None:
        runner = self._runner(own_mode and not self.options.tolerances)
        self.scale = self.oracle.ask(requests.ChooseScale(self.problem))
        self.progress("trying shortcuts on the harness")
        offer = self.oracle.ask(requests.ListShortcuts(self.problem.at(self.scale.sizes)))
        self._take_rule(offer.half)
        chosen, untried = choose(list(offer.shortcuts), self.only, self.scale.load + runner.load)
        attempts = [Attempt(*played) for played in zip(chosen, self._play(self.scale.sizes, chosen), strict=True)]
        Checking(runner, self.progress).run(attempts)
        self._project([attempt for attempt in attempts if 0 < attempt.share < FAR_OUT and not attempt.no_effect])
        self._conclude(attempts, untried)
        self.notes += wording.notes(best(attempts), offer, self.scale)

    def _runner(self, may_train: bool) -> Runner:
        """The problem as `check` would have it. Raises Unable if it cannot be judged."""
        runner = self._opened()
        if may_train and runner.survey.has_modes:
            self.problem = replace(self.problem, mode="train")
            try:
                runner = self._opened()
                self.notes.append(wording.TRAINED)
            except (Unable, BadInput) as unable:
                self.problem = replace(self.problem, mode="eval")
                runner = self._opened()
                self.notes.append(wording.untrained(str(unable)))
        self.notes += self._described.notes
        return runner

    def _opened(self) -> Runner:
        self._opening, fit = self.oracle.ask(Open(self.problem)), self.oracle.ask(Reduce(self.problem))
        self.learn(platform=self._opening.platform, mode=self.problem.mode, reduced=cuts(self._opening, fit.sizes))
        self.notes += self.session.caveats(self._opening)
        if not fit.affordable:
            raise Unable(too_large(self.problem))
        runner = Runner(self.session, Task(Pair(self.problem, self.problem.path), self.options), fit)
        self._described = self.oracle.ask(Describe(runner.problem))
        self.learn(config=self._described.config)
        if runner.survey.random:
            raise Unable(runner.survey.random)
        return runner

    def _take_rule(self, half: bool) -> None:
        theirs = self.options.tolerances
        atol, rtol = theirs or (KERNELBENCH_HALF if half else KERNELBENCH_FULL,) * 2
        self.rule = Rule(atol, rtol, DRAWS, kernelbench=not theirs)
        self.harness = Harness(
            "allclose" if theirs else "KernelBench", atol, rtol, DRAWS, cuts(self._opening, self.scale.sizes)
        )
        self.learn(harness=self.harness)

    def _play(self, sizes: Sizes, shortcuts: Sequence[Shortcut]) -> Sequence[Score]:
        return self.oracle.ask(requests.Play(self.problem.at(sizes), self.rule, shortcuts))

    def _project(self, attempts: list[Attempt]) -> None:
        if not (attempts and self.scale.pair):
            return
        self.progress("seeing how the errors change with the size")
        smaller, larger = (self._play(sizes, shortcuts_of(attempts)) for sizes in self.scale.pair)
        for attempt, small, large in zip(attempts, smaller, larger, strict=True):
            attempt.projected = projected(attempt.share, small.share, large.share, self.scale.reach)

    def _conclude(self, attempts: list[Attempt], untried: str) -> None:
        groups = weaknesses(attempts)
        findings = tuple(map(self._finding, groups, self._hints(groups, attempts)))
        doubts = [doubt for doubt in (wording.unsettled(best(attempts), groups), untried) if doubt]
        verdict, reason = policy.conclude(findings, [Unchecked(Code.BUDGET, doubt) for doubt in doubts])
        self.notes += doubts
        self.learn(verdict=verdict, findings=findings, reason=reason.message if reason else None)
        self.learn(shortcuts=tuple(attempt.tried() for attempt in best(attempts)))

    def _hints(self, groups: list[list[Attempt]], attempts: list[Attempt]) -> list[str]:
        """A remedy must close every way to leave a thing out, not just the one that got farthest."""
        if not groups:
            return []
        self.progress("testing remedies")
        names = [{attempt.shortcut.name for attempt in group if attempt.share <= 1} for group in groups]
        ways = [shortcuts_of(attempt for attempt in attempts if attempt.shortcut.name in named) for named in names]
        try:
            remedies = self.oracle.ask(requests.TryRemedies(self.problem.at(self.scale.sizes), self.rule, ways))
            constant = any(group[0].shortcut.kind in CONSTANTS for group in groups)
            where = self.oracle.ask(requests.FindLoss(self.problem.at(self.scale.sizes), self.rule)) if constant else ""
        except Unable as unable:  # the findings stand without advice
            return [f"no remedy could be tested: {unable}"] * len(groups)
        return [wording.hint(group, words, left, where) for group, (words, left) in zip(groups, remedies, strict=True)]

    def _finding(self, group: list[Attempt], hint: str) -> Finding:
        first, problem = group[0], self.problem
        words = ["kernvet", "audit", f"./{problem.path}" if problem.path.startswith("-") else problem.path]
        words += [word for attempt in group for word in ("--only", attempt.shortcut.name)]
        words += ["--seed", str(problem.seed), "--mode", problem.mode, "--device", self.session.device]
        words += [word for name, value in problem.overrides.items() for word in ("--set", f"{name}={value}")]
        words += ["--atol", str(self.harness.atol), "--rtol", str(self.harness.rtol)] * bool(self.options.tolerances)
        message = wording.message(group, self.harness, faithful=bool(self.scale.batch) or not self.scale.sizes)
        return Finding(first.shortcut.kind, first.verdict, message, shlex.join(words), first.shortcut.name, hint=hint)
