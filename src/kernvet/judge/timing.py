"""The timing of a candidate that has passed: its two sides are set up, raced, and raced again if that shows a fault."""

import random
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from kernvet.core.case import FIRST, FULL
from kernvet.core.options import COMPILE
from kernvet.core.result import Code, Finding, ProbeSummary, Status, Unchecked
from kernvet.core.stop import StopKind
from kernvet.judge import policy
from kernvet.judge.account import Account
from kernvet.judge.candidate import Candidate
from kernvet.judge.findings import Findings
from kernvet.judge.runner import Runner
from kernvet.judge.whole import Whole
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import Draw, Fit, StageWhole
from kernvet.probes.outcome import Outcome
from kernvet.problems.pair import Problem
from kernvet.timing import statistics
from kernvet.timing.large import LargeMatch
from kernvet.timing.rounds import Drifted, Match, Race, race
from kernvet.timing.sides import Side, Turn
from kernvet.worker.client import Stopped, Worker
from kernvet.worker.requests import LoadBaseline, Take

LARGE_BYTES = 2**23  # of inputs and outputs: with more, a budget would go on drawing and carrying them
TRIALS = 5  # calls that show whether a cheaper arithmetic makes the baseline faster


class Unready(Exception):
    """The draw that comes before a timing did not hold."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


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
            raced = timing.at_the_largest_size()
    except Unable as unable:
        return account.skip("timing", unable.code, str(unable))
    except Drifted as drifted:
        account.suspect = True
        account.doubts.append(Unchecked(Code.ENVELOPE, str(drifted), "timing"))
        return account.skip("timing", Code.ENVELOPE, str(drifted))
    except Unready as unready:
        if not unready.outcome.verdict:
            account.doubts += policy.doubts([unready.outcome])
            account.suspect = True
            return account.skip("timing", Code.ENDED, unready.outcome.message)
        findings.report_timed(unready.outcome)
        raced = None
    except Stopped as stopped:
        if (objection := policy.of_a_stopped_timing(stopped.stop)) is None:
            return account.skip("timing", Code.MACHINE, stopped.stop.message)
        found = timing.finding(objection)
        account.add(replace(found, log=stopped.stop.log, exception=stopped.stop.exception or None), stopped.stop)
        raced = None
    if raced is None:
        return account.probes.append(ProbeSummary("timing", Status.FAILED, "the candidate failed while it was timed"))
    account.speedup = speedup = replace(raced.speedup, reduced=bool(runner.cut) and not timing.large)
    account.notes += timing.notes(raced)
    if runner.survey.random:
        told = "the reference is random, so a timed call was judged only as far as its outputs show its draws"
        account.unchecked.append(
            Unchecked(Code.ENVELOPE, f"timing: {told}, and their distribution not at all", "timing")
        )
    turns = f"{speedup.pairs} pairs of turns in random order, {speedup.cache} cache"
    compared = f"{'samples of ' * timing.large}{raced.calls:,} outputs compared with the baseline's"
    account.probes.append(ProbeSummary("timing", Status.OK, f"{turns}; {compared}"))


class Timing:
    def __init__(self, runner: Runner, account: Account, findings: Findings) -> None:
        self.runner, self.account, self.findings, self.plan = runner, account, findings, runner.options.plan
        self.on_cpu = runner.session.device == "cpu"
        self.cold = (self.plan.cache or ("warm" if self.on_cpu else "cold")) == "cold"
        self.whole = findings.whole
        self.large = not self.on_cpu and (not account.cut if runner.cut else runner.bytes > LARGE_BYTES)

    def at_the_largest_size(self) -> Race | None:
        """Two sides may not fit a card that one does. Any other trouble there is met again at the smaller size."""
        try:
            return self.trusted()
        except (Unable, Stopped) as error:
            if not self.large or (isinstance(error, Stopped) and error.stop.kind is not StopKind.LACKING):
                raise
            if self.runner.cut:
                self.account.unchecked.append(
                    Unchecked(Code.GIVEN_SIZE, f"timing: not at the given size, where {error}", "timing")
                )
        self.whole.close()
        self.large = False
        return self.trusted()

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
        runner, cut = self.runner, self.large and bool(self.runner.cut)
        probed = [o.case for o in self.account.outcomes if o.held and o.case.probe == "values" and not cut]
        with self._baseline() as (ours, precision), self._candidate(self.whole) as theirs:
            return race(self._match(ours, theirs), self.plan, precision, runner.survey.stateful, probed)

    def _match(self, ours: Side, theirs: Side) -> Match:
        runner = self.runner
        if not self.large:
            return Match(
                runner.oracle, runner.problem, runner.rule, (ours, theirs), random.SystemRandom(), not self.on_cpu
            )
        judged = 0 if runner.survey.stateful else 1 if self.plan.against_reference else 2
        sides, sent, cut = (ours, theirs), self.whole.sent, bool(runner.cut)
        return LargeMatch(runner.oracle, self.problem, runner.rule, sides, sent=sent, judged=judged, cut=cut)

    @property
    def problem(self) -> Problem:
        return self.whole.problem if self.large else self.runner.problem

    def _fails_alone(self, raced: Race) -> bool:
        """A draw that is also wrong in a new process is an ordinary failure, which happened to be met here."""
        for why, (call, comparison) in list(raced.failures.items()):
            if policy.is_chance(raced):
                far = f"the worst of {raced.calls:,} timed calls has {comparison.score:.1f} times the allowed error"
                self.account.notes.append(f"{far}: {self.runner.command([call.case])}")
                del raced.failures[why]
            elif call.case.probe == FULL.probe:
                if (alone := self.whole.run_alone(call.case)).verdict:
                    self.findings.report_timed(alone)
                    return True
            elif (alone := self.runner.run_alone(self.runner.after_first([call.case]), diagnose=True)).verdict:
                self.findings.report(alone)
                return True
        return False

    def finding(self, objection: policy.Objection) -> Finding:
        calls = ["--budget", f"{self.plan.budget:g}", *(["--cache", self.plan.cache] if self.plan.cache else [])]
        task, probes = (self.runner.uncut, "timing,values,full") if self.large else (self.runner.task, "timing,values")
        command = task.command("check", (), "--probe", probes, *calls)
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
    def _candidate(self, whole: Whole) -> Iterator[Side]:
        """In a new worker: what the probes left behind, such as code compiled for many sizes, is not its speed."""
        (runner := whole.runner).close()
        with closing(runner), closing(whole):
            candidate = self._judged_in_full(whole) if self.large else runner.candidate(FIRST)
            candidate.timed = True
            candidate.begin(FULL if self.large else FIRST)
            yield Side(candidate.worker, self.cold, candidate.build().misnamed())

    def _judged_in_full(self, whole: Whole) -> Candidate:
        """It has tuned itself, and that configuration has held."""
        if not whole.is_open and not (outcome := whole.draw(FULL)).held:
            if whole is self.whole and (outcome.verdict or outcome.decision.doubt):
                raise Unready(outcome)
            raise Unable(outcome.message, outcome.decision.code or Code.REFERENCE)
        return whole.candidate()

    @contextmanager
    def _baseline(self) -> Iterator[tuple[Side, str | None]]:
        """With its precision. Raises Unable."""
        runner, name, is_file = self.runner, self.plan.baseline, not self.plan.against_reference
        pair = replace(runner.uncut.pair, candidate=name if is_file else runner.problem.path, environment={})
        if is_file:
            with closing(
                Runner(runner.session, replace(runner.uncut, pair=pair), Fit(runner.cut), patient=True)
            ) as other:
                if not (outcome := other.run(FIRST, diagnose=False)).held:
                    raise Unable(f"the baseline {name} does not pass: {outcome.message}")
                if outcome.launches.programs:
                    raise Unable(f"the baseline {name} is interpreted, so its speed means nothing")
                with self._candidate(Whole(other)) as side:
                    yield side, None
            return
        with closing(Worker(runner.session.server_for(pair), runner.allowance)) as worker:
            side = Side(worker, self.cold)
            yield self._loaded(side, precision := self._faster_precision(side)), precision

    def _loaded(self, side: Side, precision: str | None) -> Side:
        try:
            side.ask(LoadBaseline(self.problem, self.plan.baseline == COMPILE, precision, self.runner.allowance.work))
        except Stopped as stopped:
            raise Unable(f"the baseline {stopped}") from None
        return side

    def _faster_precision(self, side: Side) -> str | None:
        """The baseline may use the arithmetic that the candidate was allowed, and does unless that slows it."""
        allowed = "bf16" if self.runner.precision == "fp8" else self.runner.precision  # torch has no autocast to fp8
        if allowed is None or (self.on_cpu and allowed == "tf32"):
            return None
        turn, times = self._trial(), dict[str | None, float]()
        for precision in dict.fromkeys([None, None if self.on_cpu else "tf32", allowed]):
            with suppress(Stopped, Unable):
                self._loaded(side, precision)
                times[precision] = min(turn(side).sample.seconds for _ in range(TRIALS))
        return min(times, key=times.__getitem__, default=None)

    def _trial(self) -> Callable[[Side], Turn]:
        if not self.large:
            return partial(Side.turn, calls=self.runner.oracle.ask(Draw(self.problem, [0])))
        staged = self.runner.oracle.ask(StageWhole(self.problem, 0))
        return partial(Side.large_turn, take=Take(0, staged.invocation, staged.tensors), places=0, rehearsed=False)
