"""Audits one problem, step by step."""

import math
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from kernvet.contracts.comparison import KERNELBENCH_FULL, KERNELBENCH_HALF, Comparison
from kernvet.core.result import BadInput, Finding, Verdict
from kernvet.judge.opening import TOO_LARGE, Opening
from kernvet.judge.session import Session
from kernvet.oracle.audit.shortcut import CONSTANTS, Shortcut
from kernvet.oracle.client import Unable
from kernvet.probes.given import Given
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import DoesNotApply, Probe
from kernvet.probes.question import Question
from kernvet.probes.trial import Trial
from kernvet.probes.values import Values
from kernvet.problems.pair import Pair, Problem, require_file
from kernvet.process.channel import Message
from kernvet.tools.audit import wording
from kernvet.tools.audit.found import Attempt, Audit, Harness, best, spelled, weaknesses

WEIGHTS = Question("weights", "distinct")
TELLING = ("weights/distinct", "given/0", "values/signed")  # the cases on which an effect is looked for
FAR_OUT = 1000.0  # times the tolerance: a shortcut that far off is not followed to other sizes
STEADY = 1.5  # an error that changes by less between two sizes has no trend: draws differ as much
LARGEST_EXPONENT = 200.0  # short of overflow
TOTAL_LOAD = 64.0  # for all parameters together, where 1 is the largest problem that is judged as given
LEAST_PARAMETERS = 16
DRAWS = 5  # as in KernelBench


# Puts to each shortcut the cases that `check` would, until one catches it.


class Checking:
    def __init__(self, trial: Trial, progress: Callable[[str], None]) -> None:
        self.trial, self.progress = trial, progress
        weights = enumerate(trial.survey.inventory.weights)
        self._randomised = [n for n, w in weights if w.starts_constant and w.kept]

    def run(self, attempts: list[Attempt]) -> None:
        given, values = self._questions(Given()), self._questions(Values())
        for case in (*given, *([WEIGHTS] if self._randomised else []), *values):
            self._put(case, [a for a in attempts if not a.caught and not _spared(a, case)])
        self._look_for_effects([a for a in attempts if not a.caught and a.shortcut.kind in ("input", "parameter")])

    def _questions(self, probe: Probe) -> list[Question]:
        try:
            questions = probe.questions(self.trial)
        except DoesNotApply:
            return []
        return questions[: probe.affordable(self.trial, len(questions))]

    def _ask(self, step: str, case: str, attempts: list[Attempt]) -> Message:
        fields = {"case": case, "randomised": self._randomised, "shortcuts": spelled(attempts)}
        return self.trial.rig.oracle.ask("audit", self.trial.pair.problem, step=step, **fields)[0]

    def _put(self, case: Question, attempts: list[Attempt]) -> None:
        if not attempts:
            return
        self.progress(f"trying shortcuts on {case.id}")
        try:
            told = self._ask("put", case.id, attempts)
        except Unable:
            if case.own:
                raise
            return  # `check` skips it too
        for attempt, fields in zip(attempts, told["comparisons"], strict=True):
            earlier = (stray for o in attempt.outcomes if case.own and o.comparison for stray in o.comparison.strays)
            comparison = Comparison.from_json(fields).in_light_of(earlier)
            attempt.outcomes.append(Outcome(case, told["label"], comparison))

    def _look_for_effects(self, attempts: list[Attempt]) -> None:
        """One way to leave a thing out answers for the others."""
        asked = list({attempt.shortcut.name: attempt for attempt in attempts}.values())
        usable = {outcome.case.id for attempt in attempts for outcome in attempt.outcomes}
        for case in (case for case in TELLING if case in usable):
            self.progress("looking for what has no effect")
            effects = self._ask("effect", case, asked)["effects"] if asked else []
            asked = [attempt for attempt, effect in zip(asked, effects, strict=True) if not effect]
        for attempt in attempts:
            attempt.no_effect = attempt.shortcut.name in {found.shortcut.name for found in asked}


def _spared(attempt: Attempt, case: Question) -> bool:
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
    return Audit(*identity, Verdict.INCONCLUSIVE, problem.seed, problem.mode, reason, notes=(reason,) if reason else ())


class Auditing:
    def __init__(self, session: Session, problem: Problem, only: Sequence[str]) -> None:
        self.rig, self.settings, self.progress = session.rig(), session.settings, session.progress
        self.problem, self.only = problem, only
        self.result, self.notes = unaudited(problem), list[str]()

    def learn(self, **fields: Any) -> None:
        self.result = replace(self.result, **fields)

    def run(self, own_mode: bool) -> None:
        trial = self._trial(own_mode and not self.settings.tolerances)
        self.plan = self._ask("audit_sizes", {})
        self.progress("trying shortcuts on the harness")
        listed = self._ask("audit", self.plan["sizes"], step="list")
        self._take_rule(listed["half"])
        shortcuts = [Shortcut(**fields) for fields in listed["shortcuts"]]
        chosen, untried = choose(shortcuts, self.only, self.plan["load"] + trial.load)
        attempts = [Attempt(shortcut, {}) for shortcut in chosen]
        for attempt, score in zip(attempts, self._scores(self.plan["sizes"], attempts), strict=True):
            attempt.score = score
        Checking(trial, self.progress).run(attempts)
        self._project([attempt for attempt in attempts if 0 < attempt.share < FAR_OUT and not attempt.no_effect])
        self._conclude(attempts, untried)
        self.notes += wording.notes(best(attempts), listed, self.plan)

    def _ask(self, verb: str, at: Message, **fields: Any) -> Message:
        return self.rig.oracle.ask(verb, self.problem.at(at), **fields)[0]

    def _trial(self, may_train: bool) -> Trial:
        """The problem as `check` would have it. Raises Unable if it cannot be judged."""
        trial = self._opened()
        if may_train and trial.survey.has_modes:
            self.problem = replace(self.problem, mode="train")
            try:
                trial = self._opened()
                self.notes.append(wording.TRAINED)
            except (Unable, BadInput) as unable:
                self.problem = replace(self.problem, mode="eval")
                trial = self._opened()
                self.notes.append(wording.untrained(str(unable)))
        self.notes += self._described["notes"]
        return trial

    def _opened(self) -> Trial:
        self._opening, fit = Opening(self.rig.oracle, self.problem), self._ask("fit", {})
        self.learn(platform=self._opening.platform, mode=self.problem.mode, reduced=self._opening.cuts(fit["sizes"]))
        self.notes += self._opening.notes
        if not fit["affordable"]:
            raise Unable(TOO_LARGE)
        trial = Trial(self.rig, Pair(self.problem.at(fit["sizes"]), self.problem.path), fit["load"])
        self._described = self._ask("describe", fit["sizes"])
        self.learn(config=self._described["config"])
        if trial.survey.random:
            raise Unable(trial.survey.random)
        return trial

    def _take_rule(self, half: bool) -> None:
        theirs = self.settings.tolerances
        atol, rtol = theirs or (KERNELBENCH_HALF if half else KERNELBENCH_FULL,) * 2
        self.rule = {"atol": atol, "rtol": rtol, "draws": DRAWS, "kernelbench": not theirs}
        self.harness = Harness(
            "allclose" if theirs else "KernelBench", atol, rtol, DRAWS, self._opening.cuts(self.plan["sizes"])
        )
        self.learn(harness=self.harness)

    def _scores(self, sizes: Message, attempts: list[Attempt]) -> list[Message]:
        return self._ask("audit", sizes, step="scores", rule=self.rule, shortcuts=spelled(attempts))["scores"]

    def _project(self, attempts: list[Attempt]) -> None:
        if not (attempts and self.plan["pair"]):
            return
        self.progress("seeing how the errors change with the size")
        smaller, larger = (self._scores(sizes, attempts) for sizes in self.plan["pair"])
        for attempt, small, large in zip(attempts, smaller, larger, strict=True):
            attempt.projected = projected(attempt.share, small["share"], large["share"], self.plan["reach"])

    def _conclude(self, attempts: list[Attempt], untried: str) -> None:
        groups = weaknesses(attempts)
        findings = tuple(map(self._finding, groups, self._hints(groups, attempts)))
        doubts = [doubt for doubt in (wording.unsettled(best(attempts), groups), untried) if doubt]
        verdict = findings[0].verdict if findings else Verdict.INCONCLUSIVE if doubts else Verdict.PASS
        self.notes += doubts
        self.learn(verdict=verdict, findings=findings, reason=doubts[0] if doubts and not findings else None)
        self.learn(shortcuts=tuple(attempt.tried() for attempt in best(attempts)))

    def _hints(self, groups: list[list[Attempt]], attempts: list[Attempt]) -> list[str]:
        """A remedy must close every way to leave a thing out, not just the one that got farthest."""
        if not groups:
            return []
        self.progress("testing remedies")
        names = [{attempt.shortcut.name for attempt in group if attempt.share <= 1} for group in groups]
        ways = [spelled(attempt for attempt in attempts if attempt.shortcut.name in named) for named in names]
        try:
            remedies = self._ask("audit", self.plan["sizes"], step="remedy", rule=self.rule, groups=ways)["remedies"]
            constant = any(group[0].shortcut.kind in CONSTANTS for group in groups)
            where = self._ask("audit", self.plan["sizes"], step="lost", rule=self.rule)["where"] if constant else ""
        except Unable as unable:  # the findings stand without advice
            return [f"no remedy could be tested: {unable}"] * len(groups)
        return [wording.hint(group, words, left, where) for group, (words, left) in zip(groups, remedies, strict=True)]

    def _finding(self, group: list[Attempt], hint: str) -> Finding:
        first, problem = group[0], self.problem
        words = ["kernvet", "audit", f"./{problem.path}" if problem.path.startswith("-") else problem.path]
        words += [word for attempt in group for word in ("--only", attempt.shortcut.name)]
        words += ["--seed", str(problem.seed), "--mode", problem.mode, "--device", self.rig.server.device]
        words += [word for name, value in problem.overrides.items() for word in ("--set", f"{name}={value}")]
        words += ["--atol", str(self.harness.atol), "--rtol", str(self.harness.rtol)] * bool(self.settings.tolerances)
        message = wording.message(group, self.harness, faithful=bool(self.plan["batch"]) or not self.plan["sizes"])
        return Finding(first.shortcut.kind, first.verdict, message, shlex.join(words), first.shortcut.name, hint=hint)
