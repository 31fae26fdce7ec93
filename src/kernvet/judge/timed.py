"""The timing of a candidate that has passed."""

from collections.abc import Callable

from kernvet.judge.account import Account
from kernvet.judge.settings import Settings
from kernvet.oracle.client import Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.question import FIRST
from kernvet.probes.trial import Trial
from kernvet.results import Finding, ProbeSummary, Status
from kernvet.timing import sides
from kernvet.worker.client import Stopped


def timed(trial: Trial, account: Account, settings: Settings, progress: Callable[[str], None]) -> ProbeSummary:
    if reason := _why_not(account, settings):
        return ProbeSummary("timing", Status.SKIPPED, reason)
    progress("timing")
    trial.close()  # what the probes left behind, such as code compiled for many sizes, is not the candidate's speed
    try:
        account.speedup = sides.speedup(trial)
    except Unable as unable:
        return ProbeSummary("timing", Status.SKIPPED, str(unable))
    except Stopped as stopped:
        if (verdict := Outcome(FIRST, stopped=stopped).verdict) is None:
            return ProbeSummary("timing", Status.SKIPPED, stopped.message)
        command, message = settings.command("check", trial.suite), f"on a repeated call, {stopped.message}"
        account.findings.append(Finding("timing", verdict, message, command, FIRST.id, log=stopped.log))
        return ProbeSummary("timing", Status.FAILED, "the candidate failed while it was timed")
    return ProbeSummary("timing", Status.OK, f"{account.speedup.pairs} pairs of calls, in random order")


def _why_not(account: Account, settings: Settings) -> str | None:
    if account.findings or account.reason:
        return "the candidate did not pass"
    if account.programs:
        return "an interpreted kernel's speed means nothing"
    return settings.unchosen("timing") if settings.timing else "--no-timing"
