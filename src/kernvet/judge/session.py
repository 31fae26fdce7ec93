"""A run: one fork server and one oracle, and any number of candidates."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from types import TracebackType
from typing import Any, Self

from kernvet.judge import doubts, evidence, sizes
from kernvet.judge.examination import Account, Progress
from kernvet.judge.fitting import Fitting
from kernvet.judge.settings import Settings
from kernvet.oracle import client as oracle
from kernvet.probes import PROBES
from kernvet.probes.trial import Rig, Trial
from kernvet.problems.suite import Case, Suite
from kernvet.results import BadInput, ProbeSummary, Result, Status, Verdict
from kernvet.runtime.forks import ForkServer
from kernvet.worker import client as worker

FEW_PROGRAMS = 2  # a grid no larger says little about tiling


def require_file(path: str) -> None:
    if not os.path.isfile(path):
        raise BadInput(f"{path} is a folder. Name a Python file." if os.path.isdir(path) else f"{path}: no such file.")


class Session:
    def __init__(self, settings: Settings, progress: Progress = lambda text: None) -> None:
        self.settings, self.progress = settings, progress
        self._server = ForkServer(settings.device, (oracle.MODULE, worker.MODULE))
        self._oracle = oracle.Oracle(self._server, settings.timeout, settings.compile_timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._server.close()

    def check(self, suite: Suite) -> Result:
        """Raises BadInput if the problem is broken."""

        def examine(rig: Rig, settings: Settings) -> tuple[Account, Mapping[str, int]]:
            self.progress("sizing the problem")
            fitting = Fitting(rig, suite, settings, self.progress)
            return fitting.examine(), fitting.fit.sizes

        return self._judge(suite, examine)

    def replay(self, suite: Suite, cases: list[Case], repeat: int) -> Result:
        """Run `cases` in order in a fresh worker, `repeat` times, and judge the last of them."""
        probes = {probe.name: probe for probe in PROBES}
        for case in cases:
            if case.probe not in probes or not probes[case.probe].knows(case.name):
                raise BadInput(f"--case {case.id} is not a case. Copy the command from a finding.")

        def rerun(rig: Rig, settings: Settings) -> tuple[Account, Mapping[str, int]]:
            with closing(Trial(sizes.patient(rig), suite)) as trial:
                return _replayed(trial, cases, repeat, settings, probes[cases[-1].probe].own_inputs), {}

        return self._judge(suite, rerun)

    def _judge(self, suite: Suite, work: Callable[[Rig, Settings], tuple[Account, Mapping[str, int]]]) -> Result:
        for path in (suite.problem.path, suite.candidate):
            require_file(path)
        self.progress("loading the problem")
        self._server.start()
        started, settings = time.monotonic(), replace(self.settings, device=self._server.device)
        limits = settings.limits(on_cpu=settings.device == "cpu")
        opened: dict[str, Any] = {"platform": {}, "tested": True}
        cut: Mapping[str, int] = {}
        config: dict[str, Any] = {}
        try:
            opened, _ = self._oracle.ask("open", suite.problem)
            account, cut = work(
                Rig(self._server, self._oracle, limits, settings.precision, settings.tolerances), settings
            )
            described, _ = self._oracle.ask("describe", suite.problem.at(cut))
            config, account.notes = described["config"], described["notes"] + account.notes
        except oracle.Unable as unable:
            account = Account(reason=str(unable))
        if not opened["tested"]:
            account.notes.append(f"kernvet's support for {settings.device} has not been tested on a real device")
        if cut and account.programs and max(account.programs) <= FEW_PROGRAMS:
            account.notes.append(
                f"no launch had more than {FEW_PROGRAMS} programs at this size, which says little about tiling"
            )
        reduced = {name: {"given": opened["given"][name], "used": size} for name, size in cut.items()}
        result = _result(suite, account)
        return replace(
            result,
            config=config,
            reduced=reduced or None,
            platform=opened["platform"],
            seconds=time.monotonic() - started,
        )


def _result(suite: Suite, account: Account) -> Result:
    findings = tuple(sorted(account.findings, key=lambda finding: finding.verdict.rank))
    verdict = findings[0].verdict if findings else Verdict.INCONCLUSIVE if account.reason else Verdict.PASS
    reason = account.reason if verdict is Verdict.INCONCLUSIVE else None
    return Result(
        id=suite.id,
        problem=suite.problem.path,
        candidate=suite.candidate,
        verdict=verdict,
        seed=suite.problem.seed,
        mode=suite.problem.mode,
        reason=reason,
        findings=findings,
        notes=tuple(dict.fromkeys(([reason] if reason else []) + account.notes)),
        probes=tuple(account.probes),
        interpreted=bool(account.programs),
        speedup=account.speedup,
    )


def _replayed(trial: Trial, cases: list[Case], repeat: int, settings: Settings, own_inputs: bool) -> Account:
    outcomes = []
    for number in range(repeat):
        outcome = evidence.run_alone(trial, cases, number)
        if outcome.stopped and outcome.stopped.stuck_at:
            stuck = worker.Stopped(worker.Trouble.HUNG, f"never left the loop at {outcome.stopped.stuck_at}")
            outcome = replace(outcome, stopped=stuck)
        outcomes.append(outcome)
    failed, probe = [outcome for outcome in outcomes if outcome.verdict], cases[-1].probe
    if not failed:
        reason = "" if outcomes[0].held else outcomes[0].message
        summary = ProbeSummary(probe, Status.SKIPPED if reason else Status.OK, f"only {cases[-1].id} was run")
        return Account(probes=[summary], outcomes=outcomes, reason=reason, notes=doubts.remarks(outcomes[0]))
    found = evidence.finding(
        trial, failed[0], evidence.Replays(cases, repeat - 1, len(failed) - 1), settings, own_inputs
    )
    return Account(
        [found], probes=[ProbeSummary(probe, Status.FAILED, f"{len(failed)} of {repeat}")], outcomes=outcomes
    )
