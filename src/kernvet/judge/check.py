"""A task in, a result out. Read this first.

A check chooses sizes (`sizes.py`), has the runner put each probe's cases (`runner.py`), turns failures into findings
(`findings.py`), times what passed (`timing.py`), and runs a reduced problem at its given size (`whole.py`). On a GPU it
is timed there, and the interpreter has a look too (`interpreter.py`). What that comes to is for `policy.py` to say.
"""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from kernvet.core.case import FIRST, FULL, RANDOM, Case, spell_sizes
from kernvet.core.options import DEMANDED_BY
from kernvet.core.result import BadInput, Code, Finding, ProbeSummary, Read, Result, Status, Unchecked, Verdict
from kernvet.core.stop import StopKind
from kernvet.core.words import counted
from kernvet.judge import confinement, interpreter, policy, sample, timing, workloads
from kernvet.judge.account import Account, unjudged
from kernvet.judge.findings import Findings
from kernvet.judge.replay import account_of, case_of, rerun
from kernvet.judge.runner import Runner
from kernvet.judge.save import require_folder
from kernvet.judge.session import Session
from kernvet.judge.sizes import OtherSizes, Sizing, cuts
from kernvet.judge.task import Task
from kernvet.judge.whole import Whole
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import Describe, Description, Open, ReadFlags, Reduce
from kernvet.probes import OF_FILES, PROBES
from kernvet.probes.outcome import Outcome, worst_error
from kernvet.probes.probe import NoCases, Probe
from kernvet.problems import neighbours
from kernvet.problems.gpu_mode.manifest import is_manifest
from kernvet.problems.pair import Pair, require_file

FEW_PROGRAMS = 2  # with no more, no tile has a neighbour on both sides


def check(session: Session, task: Task, *, as_given: bool = False) -> Result:
    """Raises BadInput if the problem is broken. With `as_given`, sizes are cut only if the given ones cannot be run."""
    if is_manifest(task.problem.path) and task.problem.workload is None:
        return workloads.at_each_test(task, partial(check, session, as_given=as_given))
    return _judged(session, task, partial(_examine, as_given=as_given))


def replay(session: Session, task: Task, ids: Sequence[str], repeat: int = 1) -> Result:
    """Only these cases, as a finding's command spells them. The last is judged. Raises BadInput."""
    cases = [case_of(id, task.options) for id in ids]
    return _judged(session, task, partial(_rerun_whole if cases[-1].probe == FULL.probe else rerun, cases, repeat))


def _rerun_whole(cases: Sequence[Case], repeat: int, session: Session, task: Task) -> Account:
    with closing(Runner(session, task, session.oracle.ask(Reduce(task.problem)))) as runner:
        runner.run(FIRST, diagnose=False)  # which settles how the weights are paired
        runner.close()
        return account_of(runner, cases, [Whole(runner).run_alone(cases[-1]) for _ in range(repeat)])


def _judged(session: Session, task: Task, work: Callable[[Session, Task], Account]) -> Result:
    """What a check and a replay share: the problem is opened, `work` is done, and its account becomes the result."""
    started, losses = time.monotonic(), session.oracle.losses
    try:
        task = ready(session, task)
        opened = session.oracle.ask(Open(task.problem))
        account = work(session, task)
        if account.killed:
            account = _again(account, account.killed, work(session, task))
    except Unable as unable:
        return replace(unjudged(task.pair, unable.code, str(unable)), seconds=time.monotonic() - started)
    try:
        described = session.oracle.ask(Describe(task.problem.at(account.cut)))
    except Unable:  # what was found stands without it
        described = Description(task.problem.config, ())
    account.notes += [*described.notes, *session.caveats(opened)]
    account.unchecked += described.unchecked
    session.require_unchanged(task.problem)
    account.suspect |= session.oracle.losses > losses and bool(account.outcomes)
    reads = _other_files(task.pair, {*account.reads, *session.oracle.reads}) if task.is_a_file else ()
    drawn = any(outcome.case.id == f"given/{task.secret_draw}" for outcome in account.outcomes)
    secret_draw = task.secret_draw if drawn else None
    result = replace(account.result(task.pair), reads=reads, secret_draw=secret_draw, sandbox=session.sandbox)
    if session.options.sandbox and any(map(confinement.may_be_the_cause, account.outcomes)):
        alone = session.server_for(replace(task.pair, candidate=task.problem.path))
        confinement.require_loadable(task.problem.at(account.cut), alone, session.allowance(task.options))
    reduced, seconds = cuts(opened, account.cut), time.monotonic() - started
    return replace(result, config=described.config, reduced=reduced, platform=opened.platform, seconds=seconds)


def _other_files(pair: Pair, reads: set[Read]) -> tuple[Read, ...]:
    """Than those that the texts name. One that was there and is gone already was a compiler's scratch."""
    named = set(neighbours.files_of_pair(pair)) if reads else set()
    return tuple(sorted(r for r in reads if r.path not in named and (not r.stamp or os.path.exists(r.path))))


def _again(first: Account, killed: Finding, second: Account) -> Account:
    """Only the kill is forgiven."""
    shown = {found.probe for found in second.findings}
    second.findings += [found for found in first.findings if found is not killed and found.probe not in shown]
    second.notes.append(f"it was judged twice, since the first time: {killed.message}")
    second.speedup = None if second.findings else second.speedup
    return second


def ready(session: Session, task: Task) -> Task:
    """Starts the session. The task then names the device that was found, and the flags that a suite's config sets."""
    for path in () if task.problem.call else (task.problem.path, task.pair.candidate):
        require_file(path)
    if task.options.save is not None:
        require_folder(task.options.save)
    if session.options.sandbox and task.problem.suite is not None:
        raise BadInput("--sandbox cannot hold a suite: its file imports the kernel, and runs outside.")
    session.require_unchanged(task.problem)
    session.progress("loading and sizing the problem")
    session.start()
    if task.problem.suite is not None:
        task = replace(task, pair=replace(task.pair, environment=session.oracle.ask(ReadFlags(task.problem))))
    return task.using(device=session.device)


def _examine(session: Session, task: Task, as_given: bool = False) -> Account:
    """At the largest sizes that this machine can afford and that the candidate takes."""
    sizing, reads = Sizing(session, task, as_given), set[Read]()
    while runner := sizing.runner():
        runner.reads = reads
        account = Account(
            notes=sizing.refusals + sizing.notes, cut=runner.cut, reads=reads, random=bool(runner.survey.random)
        )
        with closing(runner), closing(whole := Whole(runner)):
            try:
                if not sizing.keeps_the_shape(runner, Check(runner, account, whole).run()):
                    return account
            except OtherSizes as other:
                sizing.move_on(other.outcome)
            except Unable as unable:  # what was found so far stands
                account.doubts.append(Unchecked(unable.code, str(unable)))
                return account
    return replace(sizing.give_up(), reads=reads)


class Check:
    """At one size."""

    def __init__(self, runner: Runner, account: Account, whole: Whole) -> None:
        self.runner, self.account, self.whole, self.findings = runner, account, whole, Findings(runner, account, whole)
        self.task, self.options, self.progress = runner.task, runner.options, runner.session.progress
        self._for_the_interpreter: list[str] = []  # the probes
        self._ended: Unchecked | None = None  # why no further case is put

    def run(self) -> Account:
        account, runner = self.account, self.runner
        for probe in PROBES:
            if (probe.name == RANDOM.probe and not runner.survey.random) or not self._is_on(probe.name):
                continue
            if runner.launches.native and not self._ended and probe.name in interpreter.probes_for(self.options):
                self._for_the_interpreter.append(probe.name)
            else:
                self._probe(probe)
        self.findings.report_deferred()
        if self._for_the_interpreter:
            runner.close()
            interpreter.consult(runner, account, self._for_the_interpreter, _examine)
        account.doubts[:0] = policy.doubts(account.outcomes)
        if runner.survey.random:
            account.doubts += policy.doubts_of_chance(account.outcomes, [limit.name for limit in account.limits])
        account.notes += [*runner.loaded.notes, *runner.oddities]
        if not account.doubts and policy.is_weak(account.outcomes):
            account.notes.append("on its own inputs, the reference's output does not depend on them beyond rounding")
        if self.options.repeat and any(outcome.judged for outcome in account.outcomes):
            self.findings.repeat(self.options.repeat)
        runner.close()
        for step in (self._in_full, self._timing) if self.whole.on_gpu else (self._timing, self._in_full):
            step()
        return account

    def _timing(self) -> None:
        if not self.options.timing and self.task.is_a_file:
            self.account.skip("timing", Code.UNASKED, "--no-timing")
        elif self._is_on("timing"):
            timing.measure(self.runner, self.account, self.findings)
        self.runner.close()

    def _is_on(self, probe: str) -> bool:
        """Else the account says why not, unless this door has no such probe."""
        if (code := self.options.turns_off(probe)) is None:
            return True
        if self.task.problem.suite is not None and probe not in ("sizes", *OF_FILES):  # its space varies the rest
            option = {"gradients": ": backward=", "graph": ": graph="}.get(probe, "")
            self.account.skip(probe, Code.UNASKED, f"not asked for{option}")
        elif self.task.problem.call and probe not in OF_FILES:
            self.account.skip(probe, code, "left out by the options")
        elif self.task.is_a_file:
            self.account.skip(probe, code, "--skip" if code is Code.SKIP else "--probe")
        return False

    def _probe(self, probe: Probe) -> None:
        account, runner, outcomes = self.account, self.runner, list[Outcome]()
        try:
            if self._ended:
                raise NoCases(self._ended.message, self._ended.code)
            if not (cases := probe.cases(runner)):
                raise NoCases("it has no case")
        except (NoCases, Unable) as none:
            account.skip(probe.name, none.code, str(none))
        else:
            outcomes, finished = self._cases(probe, cases)
            outcomes = self._by_parts(outcomes) if probe.name == FIRST.probe and finished else outcomes
            if finished and (more := [c for name in probe.further(outcomes) if (c := probe.case(name, self.options))]):
                later, finished = self._cases(probe, more)
                cases, outcomes = cases + more, outcomes + later
            left_out = [*(case.name for case in cases[len(outcomes) :] if not case.limit), *probe.left_out(runner)]
            outcomes = [outcome for outcome in outcomes if not policy.is_a_limit(outcome, self.options)]
            account.enter(probe.name, outcomes, () if self._ended else left_out, ended=not finished)
            account.probes.append(self._summary(probe, outcomes))
            account.notes += probe.notes(outcomes)
            account.unchecked += [Unchecked(code, gap, probe.name) for code, gap in probe.gaps(runner, outcomes)]
        demanded = self.options.demanding(probe.name) or (probe.name == "graph" and self.options.asks_for("graph"))
        summary = account.probes[-1]
        if demanded and (why := probe.unmet(runner, outcomes, summary.summary)):
            option, account.suspect = self.task.problem.spell(DEMANDED_BY[probe.name]), True
            account.doubts.append(
                Unchecked(summary.code or Code.UNSEEN, f"{option} could not be met: {why}", probe.name)
            )

    def _cases(self, probe: Probe, cases: Sequence[Case]) -> tuple[list[Outcome], bool]:
        """With whether only the budget ended them."""
        outcomes: list[Outcome] = []
        for at, case in enumerate(cases[: probe.affordable(self.runner, len(cases))]):
            if probe.least and at >= probe.least and sum(outcome.effort for outcome in outcomes) > probe.effort:
                break
            if sample.is_spent(outcomes):
                break
            if case.limit and any(seen.verdict and seen.case.limit == case.limit for seen in outcomes):
                continue
            self.progress(f"{probe.name} {at + 1}/{len(cases)}")
            outcomes.append(outcome := self._case(case))
            groundless = probe.rests_on_first and case.own and not outcome.judged
            if self._ended or groundless or (outcome.verdict is Verdict.HANG and not case.limit):
                return outcomes, False
        return outcomes, True

    def _by_parts(self, outcomes: list[Outcome]) -> list[Outcome]:
        """The problem's own draws, with those judged anew that a deep model's rounding has left open."""
        for at in policy.left_open(outcomes):
            self.progress("judging it part by part")
            if not policy.tells_of_parts(outcome := self.runner.run(outcomes[at].case.in_parts(), diagnose=False)):
                break
            outcomes[at] = outcome
            if outcome.verdict and self.findings.report(outcome):
                self._ended = self._ending(outcome)
            if not outcome.held:
                break
        return outcomes

    def _case(self, case: Case) -> Outcome:
        known, history = self.findings.knows(case), self.runner.history(case)
        outcome = self.runner.run(case, diagnose=not known)
        if self.runner.has_lost_the_device(outcome):
            self.findings.report_lost_device(outcome)
            self._ended = Unchecked(Code.ENDED, "the device has failed")
            return outcome
        if policy.wants_other_sizes(outcome, reduced=bool(self.runner.cut)) and not self._refuses_given(outcome):
            raise OtherSizes(outcome)
        if policy.is_a_limit(outcome, self.options):
            if not self.findings.report_limit(outcome, history):
                return policy.not_run(case, Code.ENVELOPE, "it failed once, and not again")
            return outcome
        is_news = outcome.verdict is Verdict.CHEAT or not known
        if outcome.verdict is None or (is_news and self.findings.report(outcome, history)):
            self._ended = self._ending(outcome)
        return outcome

    def _refuses_given(self, outcome: Outcome) -> bool:
        refused = outcome.stop is not None and outcome.stop.kind is not StopKind.SLOW
        return refused and policy.refuses_alike(outcome, self.runner.run_blank())

    def _ending(self, outcome: Outcome) -> Unchecked | None:
        return policy.ending(outcome, self.options, self.task.problem.spell, bool(self.runner.survey.random))

    def _summary(self, probe: Probe, outcomes: Sequence[Outcome]) -> ProbeSummary:
        held, failed = [o for o in outcomes if o.held], [o for o in outcomes if o.verdict]
        refused, error = sum(outcome.refused for outcome in outcomes), worst_error(outcomes)
        refusals = f"; {refused} refused" if refused else ""
        if failed:
            allowed = f", which {self.task.problem.spell('allow')} excuses" if probe.name in self.options.allow else ""
            earlier = ", in the call at other sizes" * all(outcome.beforehand for outcome in failed)
            count = f"{len(failed)} of {counted(len(held) + len(failed), probe.noun)}"
            return ProbeSummary(probe.name, Status.FAILED, count + earlier + refusals + allowed, error)
        if probe.name == "limits" and (limits := [limit.name for limit in self.account.limits]):
            others = [outcome for outcome in held if outcome.case.limit not in limits]
            told = [f"fails with {', '.join(limits)}", *([probe.held(self.runner, others)] if others else [])]
            return ProbeSummary(probe.name, Status.OK, "; ".join(told), error)
        if held:
            return ProbeSummary(probe.name, Status.OK, probe.held(self.runner, held) + refusals, error)
        why = f"the candidate refused {counted(refused, probe.noun)}" if refused else outcomes[0].message
        return ProbeSummary(
            probe.name, Status.SKIPPED, why, code=Code.REFUSED if refused else outcomes[0].decision.code
        )

    def _in_full(self) -> None:
        """The probe `full`. If nothing but it has failed, the result is no longer reduced."""
        if not (account := self.account).cut:
            return
        programs = [size for outcome in account.outcomes if outcome.case.own for size in outcome.launches.programs]
        if programs and max(programs) <= FEW_PROGRAMS:
            account.notes.append(f"no launch had over {FEW_PROGRAMS} programs here, which says little about tiling")
        outcome = self.findings.in_full() if self._is_on(FULL.probe) else None
        if outcome and outcome.judged and not account.doubts and all(f.probe == FULL.probe for f in account.findings):
            account.notes.append(f"the probes other than `full` ran at {spell_sizes(account.cut)}")
            account.cut = {}
        elif not (outcome and outcome.judged):
            why = f": {outcome.message}" if outcome else ""
            told = f"the given size was not judged, only {spell_sizes(account.cut)}{why}"
            account.unchecked.append(Unchecked(Code.GIVEN_SIZE, told, FULL.probe))
            doubts = [*policy.doubts_of_reduction(account.outcomes, account.cut, self.runner.given_sizes, self.options)]
            if not account.findings and (refused := policy.refused_sizes(account.outcomes)):
                doubts += policy.doubts_of_refusals(refused, self.runner.run_blank())
            account.doubts += doubts
            account.suspect |= bool(doubts)
