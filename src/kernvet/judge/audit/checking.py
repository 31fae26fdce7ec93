"""Puts to each shortcut the cases that `check` would, until one catches it."""

from collections.abc import Callable

from kernvet.contracts.comparison import Comparison
from kernvet.judge.audit.attempt import Attempt, spelled
from kernvet.oracle.client import Unable
from kernvet.probes.given import Given
from kernvet.probes.outcome import Outcome
from kernvet.probes.probe import DoesNotApply, Probe
from kernvet.probes.question import Question
from kernvet.probes.trial import Trial
from kernvet.probes.values import Values
from kernvet.runtime.channel import Message

WEIGHTS = Question("weights", "distinct")
TELLING = ("weights/distinct", "given/0", "values/signed")  # the cases on which an effect is looked for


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
