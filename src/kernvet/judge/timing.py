"""The timing of a candidate that has passed: its two sides are set up, raced, and raced again if that shows a fault."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

from kernvet.core.case import FIRST
from kernvet.core.options import COMPILE
from kernvet.core.result import Code, Finding, ProbeSummary, Status, Unchecked
from kernvet.judge import policy
from kernvet.judge.account import Account
from kernvet.judge.findings import Findings
from kernvet.judge.runner import Runner
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import Draw
from kernvet.timing import statistics
from kernvet.timing.rounds import Drifted, Match, Race, race
from kernvet.timing.sides import Side
from kernvet.worker.client import Stopped, Worker
from kernvet.worker.requests import LoadBaseline

TRIALS = 5  # calls that show whether a cheaper arithmetic makes the baseline faster


def measure(runner: Runner, account: Account, findings: Findings) -> None:
    """Enters the probe `timing` in the account, with the speedup or what was found against the candidate."""
    if account.findings or account.doubts:
        return account.skip("timing", Code.INAPPLICABLE, "the candidate did not pass")
    if account.programs:
        return account.skip("timing", Code.MACHINE, "an interpreted kernel's speed means nothing")
    runner.session.progress("timing")
    timing = Timing(runner, account, findings)
    try:
        with runner.session.alone():
            raced = timing.trusted()
    except Unable as unable:
        return account.skip("timing", unable.code, str(unable))
    except Drifted as drifted:
        told = f"{drifted}, and a model that keeps state cannot be judged after so many calls"
        account.suspect = True
        account.doubts.append(Unchecked(Code.ENVELOPE, told, "timing"))
        return account.skip("timing", Code.ENVELOPE, str(drifted))
    except Stopped as stopped:
        if (objection := policy.of_a_stopped_timing(stopped.stop)) is None:
            return account.skip("timing", Code.MACHINE, stopped.stop.message)
        found = timing.finding(objection)
        account.add(replace(found, log=stopped.stop.log, exception=stopped.stop.exception or None), stopped.stop)
        raced = None
    if raced is None:
        return account.probes.append(ProbeSummary("timing", Status.FAILED, "the candidate failed while it was timed"))
    account.speedup = speedup = replace(raced.speedup, reduced=bool(runner.cut))
    account.notes += timing.notes(raced)
    turns = f"{speedup.pairs} pairs of turns in random order, {speedup.cache} cache"
    account.probes.append(
        ProbeSummary("timing", Status.OK, f"{turns}; {raced.calls:,} outputs compared with the baseline's")
    )


class Timing:
    def __init__(self, runner: Runner, account: Account, findings: Findings) -> None:
        self.runner, self.account, self.findings, self.plan = runner, account, findings, runner.options.plan
        self.on_cpu = runner.session.device == "cpu"
        self.cold = (self.plan.cache or ("warm" if self.on_cpu else "cold")) == "cold"

    def trusted(self) -> Race | None:
        """A race that shows nothing against the candidate; or None, and the finding is entered."""
        if self._fails_alone(first := self._race()):
            return None
        if policy.of_a_timing(first) is None:
            return first
        self.runner.session.progress("timing again")
        if self._fails_alone(second := self._race()):
            return None
        if objection := policy.of_two_timings(first, second):
            self.account.findings.append(self.finding(objection))
        return None if objection else second

    def _race(self) -> Race:
        runner, precision = self.runner, self._faster_precision()
        probed = [o.case for o in self.account.outcomes if o.held and o.case.probe == "values"]
        with self._baseline(precision) as ours, self._candidate(runner) as theirs:
            match = Match(runner.oracle, runner.problem, runner.rule, (ours, theirs), random.SystemRandom())
            return race(match, self.plan, precision, runner.survey.stateful, probed)

    def _fails_alone(self, raced: Race) -> bool:
        """A draw that is also wrong in a new process is an ordinary failure, which happened to be met here."""
        for why, (call, comparison) in list(raced.failures.items()):
            if policy.is_chance(raced):
                far = f"the worst of {raced.calls:,} timed calls has {comparison.score:.1f} times the allowed error"
                self.account.notes.append(f"{far}: {self.runner.command([call.case])}")
                del raced.failures[why]
            elif (alone := self.runner.run_alone(self.runner.after_first([call.case]), diagnose=True)).verdict:
                self.findings.report(alone)
                return True
        return False

    def finding(self, objection: policy.Objection) -> Finding:
        calls = ["--budget", f"{self.plan.budget:g}", *(["--cache", self.plan.cache] if self.plan.cache else [])]
        command = self.runner.task.command("check", (), "--probe", "timing,values", *calls)
        return Finding("timing", replay=command, case=FIRST.id, **vars(objection))

    def notes(self, raced: Race) -> Iterator[str]:
        if hidden := raced.hidden.seconds:
            yield f"the judge's clock showed {hidden:.2g} s a call more than the worker's, which is counted"
        if raced.speedup.noisy:
            yield "the machine is noisy: the baseline's own times vary by over a quarter. Time it when it is idle"
        elif raced.speedup.high > statistics.NARROW * raced.speedup.low and self.plan.calls is None:
            yield "the timing's budget ended before the interval was within 5%: --budget gives it more"
        if self.runner.problem.math_sdpa:
            yield "both sides were timed with --math-sdpa, which slows torch's own attention"

    # The two sides

    @contextmanager
    def _candidate(self, runner: Runner) -> Iterator[Side]:
        """In a new worker: what the probes left behind, such as code compiled for many sizes, is not its speed."""
        runner.close()
        with closing(runner):
            candidate = runner.candidate(FIRST)
            candidate.begin(FIRST)
            yield Side(candidate.worker, self.cold, candidate.build().misnamed())

    @contextmanager
    def _baseline(self, precision: str | None) -> Iterator[Side]:
        """Raises Unable."""
        runner, name, is_file = self.runner, self.plan.baseline, not self.plan.against_reference
        pair = replace(runner.task.pair, candidate=name if is_file else runner.problem.path, environment={})
        if is_file:
            with closing(Runner(runner.session, replace(runner.task, pair=pair))) as other:
                if not (outcome := other.run(FIRST, diagnose=False)).held:
                    raise Unable(f"the baseline {name} does not pass: {outcome.message}")
                if outcome.launches.programs:
                    raise Unable(f"the baseline {name} is interpreted, so its speed means nothing")
                with self._candidate(other) as side:
                    yield side
            return
        with closing(Worker(runner.session.server_for(pair), runner.allowance)) as worker:
            try:
                worker.ask(LoadBaseline(runner.problem, name == COMPILE, precision, runner.allowance.work))
            except Stopped as stopped:
                raise Unable(f"the baseline {stopped}") from None
            yield Side(worker, self.cold)

    def _faster_precision(self) -> str | None:
        """The baseline may use the arithmetic that the candidate was allowed, and does unless that slows it."""
        allowed = "bf16" if self.runner.precision == "fp8" else self.runner.precision  # torch has no autocast to fp8
        if allowed is None or not self.plan.against_reference or (self.on_cpu and allowed == "tf32"):
            return None
        calls, times = self.runner.oracle.ask(Draw(self.runner.problem, [0])), dict[str | None, float]()
        for precision in dict.fromkeys([None, None if self.on_cpu else "tf32", allowed]):
            with ExitStack() as stack, suppress(Stopped, Unable):
                side = stack.enter_context(self._baseline(precision))
                times[precision] = min(side.turn(calls).sample.seconds for _ in range(TRIALS))
        return min(times, key=times.__getitem__, default=None)
