"""Judges the cases of one suite: its gates, then the probes, then its known failures."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from kernvet.core.result import BadInput, Code, Result, Verdict
from kernvet.judge import policy
from kernvet.judge.account import skipped
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.suites import Known, Platform, holds
from kernvet.space.config import Config, phrase
from kernvet.suites.plan import Located, Planned


class Examiner:
    """Its methods raise BadInput if the suite is broken."""

    def __init__(self, session: Session, located: Located, plan: Sequence[Planned]) -> None:
        self.session, self.located, self.plan = session, located, plan
        self._examined: dict[tuple[Config, int], Result] = {}

    @cached_property
    def platform(self) -> Platform:
        return self.session.platform(self.located.pair(self.plan[0]).problem)

    def gate(self, config: Config) -> str | None:
        """The reason of the first gate that excludes the config."""
        gates, ask = self.located.suite.gates, partial(self.located.ask, "a gate")
        return next((gate.reason for gate in gates if ask(partial(holds, gate.skip, config, self.platform))), None)

    def declared(self, config: Config) -> list[Known]:
        known, ask = self.located.suite.known, partial(self.located.ask, "a kv.Known")
        return [entry for entry in known if ask(partial(holds, entry.when, config, self.platform))]

    def task(self, case: Planned) -> Task:
        return Task(self.located.pair(case), self.located.options(case.config, self.session.options))

    def judge(self, case: Planned) -> Result:
        if reason := self.gate(case.config):
            return replace(skipped(self.located.pair(case), reason), id=self.located.id(case))
        result = self.examine(case)
        known = [(entry.verdict, entry.reason) for entry in self.declared(case.config)]
        return policy.as_declared(result, known, self.session.options)

    def examine(self, case: Planned) -> Result:
        """Whatever the gates and known failures say."""
        result = self._examine(case)
        if result.code is Code.VACUOUS and self._some_case_tells():
            result = policy.of_a_constant(result)
        return replace(result, id=self.located.id(case))

    def _some_case_tells(self) -> bool:
        def tell(examined: Iterable[Result]) -> bool:
            return any(result.verdict is Verdict.PASS or result.verdict.failed for result in examined)

        others = (case for case in self.plan if not self.gate(case.config))
        return tell(self._examined.values()) or tell(map(self._examine, others))

    def _examine(self, case: Planned) -> Result:
        if (key := (case.config, case.seed)) not in self._examined:
            task = self.task(case)
            try:
                self._examined[key] = check(self.session, task)
            except BadInput as error:
                raise BadInput(f"{error} [{self.located.suite.name} with {phrase(case.config)}]") from None
        return self._examined[key]
