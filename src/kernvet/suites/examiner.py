"""Judges the cases of one suite: its gates, then the probes, then its known failures."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from kernvet.contracts.comparison import WIDEST_BLUR
from kernvet.core.result import TURNED_OFF, UNASKED, BadInput, ProbeSummary, Result, Verdict
from kernvet.judge import doubts
from kernvet.judge.account import Account
from kernvet.judge.fitting import Fitting
from kernvet.judge.session import Session
from kernvet.judge.settings import Settings
from kernvet.probes import OF_FILES
from kernvet.probes.rig import Rig
from kernvet.problems.suites.declaration import Known, Platform, holds
from kernvet.space.config import Config, phrase
from kernvet.suites.plan import Located, Planned

NOTE = "the right answer does not depend on the inputs at this config; the suite has cases where it does"
NOW_PASSES = "a known failure now passes: "


# Configs whose right answer is a constant, as a softmax over one column is.
#
# By itself such a problem proves nothing. In a suite it is an edge that the kernel must get right, and the other cases
# show that the kernel computes something.


def alone(account: Account) -> bool:
    """Whether nothing else stands between the account and a pass."""
    given = [outcome for outcome in account.outcomes if outcome.case.probe == "given"]
    blurs = [blur for outcome in given if outcome.comparison for blur in outcome.comparison.blur.values()]
    return (
        all(outcome.held for outcome in given)
        and max(blurs, default=0.0) <= WIDEST_BLUR
        and bool(doubts.doubt(given, []))
        and not account.unmet
    )


class Examiner:
    """Its methods raise BadInput if the suite is broken."""

    def __init__(self, session: Session, located: Located, plan: Sequence[Planned]) -> None:
        self.session, self.located, self.plan = session, located, plan
        self._examined: dict[tuple[Config, int], tuple[Result, bool]] = {}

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

    def judge(self, case: Planned) -> Result:
        if reason := self.gate(case.config):
            skipped = Account(reason=reason).result(self.located.pair(case))
            return replace(skipped, id=self.located.id(case), verdict=Verdict.SKIPPED)
        return _as_declared(self.examine(case), self.declared(case.config), self.session.settings)

    def examine(self, case: Planned) -> Result:
        """Whatever the gates and known failures say."""
        result, constant = self._examine(case)
        if constant and self._some_case_tells():
            result = replace(result, verdict=Verdict.PASS, reason=None, notes=(NOTE, *result.notes[1:]))
        return replace(result, id=self.located.id(case))

    def _some_case_tells(self) -> bool:
        def tell(examined: Iterable[tuple[Result, bool]]) -> bool:
            return any(result.verdict is Verdict.PASS or result.verdict.failed for result, _ in examined)

        if tell(self._examined.values()):
            return True
        others = (case for case in self.plan if not self.gate(case.config))
        return tell(map(self._examine, others))

    def _examine(self, case: Planned) -> tuple[Result, bool]:
        """The result, and whether it is inconclusive only because the right answer is a constant."""
        if (key := (case.config, case.seed)) in self._examined:
            return self._examined[key]
        pair, accounts = self.located.pair(case), list[Account]()
        settings = self.located.settings(case.config, self.session.settings)

        def work(rig: Rig, settings: Settings) -> Account:
            accounts.append(Fitting(rig, pair, settings, self.session.progress).examine())
            return accounts[-1]

        try:
            result = self.session.settle(pair, work, settings)
        except BadInput as error:
            raise BadInput(f"{error} [{self.located.suite.name} with {phrase(case.config)}]") from None
        constant = result.verdict is Verdict.INCONCLUSIVE and any(alone(a) for a in accounts)
        probes = tuple(_reworded(probe) for probe in result.probes if probe.probe not in ("sizes", *OF_FILES))
        self._examined[key] = replace(result, probes=probes), constant
        return self._examined[key]


def _as_declared(result: Result, declared: list[Known], run: Settings) -> Result:
    if met := [known.reason for known in declared if known.verdict == result.verdict]:
        return replace(result, verdict=Verdict.KNOWN, reason=met[0], notes=(met[0], *result.notes))
    if result.verdict is Verdict.PASS:
        asked_less = run.probes or run.skip or run.allow or run.precision or run.tolerances
        notes = [] if asked_less else [NOW_PASSES + known.reason for known in declared]
    else:
        notes = [f"known to be {k.verdict}, not {result.verdict}: {k.reason}" for k in declared if result.findings]
    return replace(result, notes=(*result.notes, *notes))


def _reworded(probe: ProbeSummary) -> ProbeSummary:
    if probe.summary not in TURNED_OFF:
        return probe
    option = {"gradients": ": backward=", "graph": ": graph="}.get(probe.probe, "")
    return replace(probe, summary=UNASKED + option)
