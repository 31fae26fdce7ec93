"""Audits one problem, step by step."""

import shlex
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kernvet.contracts.comparison import KERNELBENCH_FULL, KERNELBENCH_HALF
from kernvet.judge.audit import choosing, wording
from kernvet.judge.audit.attempt import Attempt, best, spelled, weaknesses
from kernvet.judge.audit.checking import Checking
from kernvet.judge.audit.found import Audit, Harness
from kernvet.judge.audit.trend import FAR_OUT, projected
from kernvet.judge.opening import TOO_LARGE, Opening
from kernvet.judge.session import Session
from kernvet.oracle.audit.shortcut import CONSTANTS, Shortcut
from kernvet.oracle.client import Unable
from kernvet.probes.trial import Trial
from kernvet.problems.pair import Pair, Problem, require_file
from kernvet.results import BadInput, Finding, Verdict
from kernvet.runtime.channel import Message

DRAWS = 5  # as in KernelBench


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
        chosen, untried = choosing.chosen(shortcuts, self.only, self.plan["load"] + trial.load)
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
