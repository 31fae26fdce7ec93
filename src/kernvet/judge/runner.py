"""Runs cases on one candidate. It owns the worker and every retry, and leaves each decision to the policy."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.case import AFTER, FIRST, FULL, RANDOM, Case, read_sizes
from kernvet.core.codec import Garbled
from kernvet.core.protocol import Report
from kernvet.core.result import BadInput, Code, Read
from kernvet.core.stop import Cause, Launches, Stop, StopKind
from kernvet.judge import matching, policy, sample
from kernvet.judge.candidate import Candidate, Setup
from kernvet.judge.matching import Match, Matching, Trial
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.judge.visit import Visitor
from kernvet.oracle import requests
from kernvet.oracle.client import Unable
from kernvet.oracle.requests import CaseRef, Fit, Plan, Rule, Staging
from kernvet.probes.attribution import Attribution
from kernvet.probes.outcome import Outcome
from kernvet.probes.pairing import Changes, Pairing
from kernvet.probes.weights import ENLARGED, TRIAL
from kernvet.process.child import Server
from kernvet.worker.client import Stopped, Worker, malformed
from kernvet.worker.requests import FindBackward, Loaded

PATIENT_WORK = 20.0  # for an interpreted call where nothing smaller will do, in about seconds
PATIENCE = 6  # times the work of the problem's own inputs, after which a loop is taken not to end
LARGE_WORK, ENLARGED_SECONDS = 1.5, 3.0  # for a call at sizes far above those of the other probes
VISIT_EFFORT = 0.25  # it starts a worker or two
OF_META_KERNELS = "torch.fx.experimental.symbolic_shapes"  # which they take half a second to import
COMPILE_EFFORT = 2.0  # torch.compile builds anew for each size and layout


class Runner:
    """Without a `fit` it is for a replay: at the task's own sizes, patient, and with full time for every case.

    Making one raises BadInput if the problem is broken, or Unable.
    """

    def __init__(self, session: Session, task: Task, fit: Fit | None = None, *, patient: bool = False) -> None:
        self.session, self.uncut, self.oracle, self.options = session, task, session.oracle, task.options
        self.cut: Mapping[str, int] = fit.sizes if fit else {}
        self.task, self.load, self._replays = task.at(self.cut), fit.load if fit else 0.0, fit is None
        self.bytes = fit.bytes if fit else 0  # of its inputs and outputs
        self.problem, self.precision = self.task.problem, task.options.precision  # a check may go on at another
        self.allowance, self.secret_draw = session.allowance(task.options), task.secret_draw
        if patient or fit is None:
            self.allowance = replace(self.allowance, work=PATIENT_WORK)
        self.survey = self.oracle.ask(requests.Inspect(self.problem))
        self.setup, self._settled = Setup(copying=self.survey.shares_weights), False
        # What has been learnt of the candidate, at the task's sizes
        self.loaded = Loaded(init_sources=1, notes=(), has_kernels=False)
        self.launches = Launches()  # of the problem's own draws
        self.oddities: list[str] = []
        self.reads: set[Read] = set()  # of the workers that have ended
        self._pairings: dict[int, Pairing] = {}  # by init source
        self._matches: dict[bool, Match] = {}  # on the first weights, and on others
        self._answers: dict[str, Outcome] = {}  # that held, by their digests
        self._work, self._reloads = 0.0, True  # of its own draw that took most; whether a worker may load it twice
        # Of the present worker
        self._worker: Worker | None = None
        self._candidate: Candidate | None = None
        self._ran: list[Case] = []
        self._strays: dict[str, Case] = {}

    def run(self, case: Case, *, diagnose: bool = True, number: int = 0) -> Outcome:
        """On the present worker. `number` varies what the candidate's own random generators draw."""
        if case.limit == "large":
            return self.visit(case, read_sizes(case.name.partition(":")[2]))
        outcome = self._attempt(case, number, diagnose)
        if self.has_lost_the_device(outcome):
            return outcome
        if policy.deserves_a_visit(outcome):
            visited = replace(self.visit(case, case.sizes), effort=outcome.effort + VISIT_EFFORT, of_a_visit=True)
            return visited if visited.verdict or visited.visited else replace(outcome, effort=visited.effort)
        if not self._settled and case.id == FIRST.id:
            outcome = self._settle(outcome, number, diagnose)
        if outcome.decision.code is Code.WEIGHTS:
            outcome = self._match(outcome, number, diagnose)
        if case.tentative and outcome.verdict:
            alone = self._anew(case, number) if outcome.differs_in_values else None
            self.close()
            return policy.of_a_tentative_case(outcome, alone)
        if earlier := self._repeated_by(outcome):
            return policy.of_a_repeated_answer(outcome, earlier, self._anew(case, number))
        return outcome

    def run_alone(self, cases: Sequence[Case], number: int = 0, *, diagnose: bool = False) -> Outcome:
        """The outcome of the last of `cases`, in a new worker."""
        self.close()
        for case in cases[:-1]:
            self.run(case, number=number, diagnose=False)
        return self.run(cases[-1], number=number, diagnose=diagnose)

    def run_reloaded(self, cases: Sequence[Case], number: int) -> Outcome:
        """The outcome of the last of `cases`, after loading the file anew in the present worker. Nothing is retried."""
        self._candidate = None
        for case in cases:
            try:
                candidate = self.candidate(case)
                outcome = self._repeatedly(candidate, case, self._facts(case), number, diagnose=False)
            except Unable as unable:
                return policy.not_run(case, unable.code, str(unable))
            if not candidate.worker.sound:
                self.close()
        return outcome

    def close(self) -> None:
        """End the worker. The next case gets a new one."""
        if self._worker is not None:
            self._worker.close()
            self.reads.update(self._worker.reads)
        self._worker, self._candidate, self._ran, self._strays = None, None, [], {}

    def has_lost_the_device(self, outcome: Outcome) -> bool:
        """A call's workers are all the caller's own process."""
        return self.problem.call and outcome.stop is not None and Cause.DEVICE in outcome.stop.causes

    # Retries

    def _attempt(self, case: Case, number: int, diagnose: bool) -> Outcome:
        try:
            candidate, facts = self.candidate(case), self._facts(case)
        except Unable as unable:
            return policy.not_run(case, unable.code, str(unable))
        outcome = self._repeatedly(candidate, case, facts, number, diagnose)
        self._ran.append(case)
        self._learn(candidate, outcome)
        first_failure = diagnose and outcome.verdict and len(candidate.history) <= 1
        if candidate.reloaded and (outcome.on_import or first_failure) and not self.has_lost_the_device(outcome):
            return self._in_a_new_process(outcome, number, diagnose)
        unwatchable = outcome.decision.code is Code.UNSEEN
        if (outcome.stop and outcome.verdict) or not candidate.worker.sound or unwatchable:
            self.close()  # whatever state it was left in must not touch the next case
        elif outcome.stop:
            self._candidate = None  # the model may be half changed
        if unwatchable and case.guarded and case.probe != "memory":
            return replace(self._attempt(replace(case, guarded=False), number, diagnose), case=case)
        if policy.deserves_patience(outcome, facts) and self._is_patient(PATIENT_WORK):
            patient = replace(case, emulation=replace(case.emulation, limit=PATIENT_WORK))
            outcome = self._repeatedly(self.candidate(case), patient, replace(facts, patient=True), number, diagnose)
            self.close()
        return replace(outcome, case=case)

    def _in_a_new_process(self, outcome: Outcome, number: int, diagnose: bool) -> Outcome:
        """Loading a file twice is our doing. It excuses a failure that comes back with it, and not without."""
        before, self._reloads = self._ran[:-1], not outcome.on_import
        self.close()
        again = self._attempt(outcome.case, number, diagnose)
        if again.verdict or outcome.on_import:
            return again
        self.close()
        after = [self._attempt(case, number, diagnose=False) for case in (*before, outcome.case)][-1]
        self.close()
        if policy.is_of_reloading(outcome, after):
            told = f"failed only in a process that had loaded the file before: {outcome.message}"
            self.oddities.append(f"{outcome.case.id} {told}")
            return again
        return outcome

    def _anew(self, case: Case, number: int) -> Outcome:
        self.close()
        return self._attempt(case, number, diagnose=False)

    def _repeated_by(self, outcome: Outcome) -> Outcome | None:
        """The earlier outcome whose answer a failure gave again. New weights that are missed are only stale state."""
        if outcome.comparison is None or outcome.case.reweighted or outcome.case.limit or outcome.case.by_parts:
            return None
        if outcome.held:
            self._answers.setdefault(outcome.comparison.digest, outcome)
        suspect = self.task.is_a_file and outcome.verdict and outcome.differs_in_values and not outcome.sampled
        return self._answers.get(outcome.comparison.digest) if suspect else None

    def _settle(self, first: Outcome, number: int, diagnose: bool) -> Outcome:
        """The first draw chooses how the candidate comes by its weights. Its failure must turn on that choice."""
        case, usual, self._settled = first.case, self.setup, True
        best, chosen = first, usual
        for setup in self._other_setups():
            if not policy.may_turn_on_setup(best):
                break
            self.setup = setup
            self.close()
            if _merit(tried := self._attempt(case, number, diagnose)) > _merit(best):
                best, chosen = tried, setup
        if self.setup == usual:
            return first
        self.setup = usual
        if chosen == usual or (best.held and self._anew(case, number).held):
            self.close()
            return first
        self.setup = chosen
        self.close()
        return self._attempt(case, number, diagnose) if best.held else best

    def _other_setups(self) -> Iterator[Setup]:
        """A copy by name breaks a weight that was repacked in place, where the shared seed would have done."""
        for source in range(min(self.loaded.init_sources, 2)):
            if source:
                yield Setup(source)
            if source in self._pairings and self._pairings[source].seed_may_do:
                yield Setup(source, copying=False)

    def _match(self, doubted: Outcome, number: int, diagnose: bool) -> Outcome:
        """Trials pair what was guessed: once on the first draw, and once when constants are first moved."""
        case, reweighted = doubted.case, doubted.case.reweighted
        first = case != ENLARGED if reweighted else case.id == FIRST.id and self.setup.copying
        if not first or reweighted in self._matches or not self.pairing.by_order(reweighted):
            return doubted
        self.close()
        self._matches[reweighted] = match = Matching(self.pairing, reweighted, self.load, self._try).match()
        self._pairings[self.setup.init_source] = match.pairing or self.pairing
        self.close()
        return self._attempt(case, number, diagnose)

    def _try(self, trial: Trial) -> Outcome:
        candidate, usual = self.candidate(TRIAL), self.precision
        candidate.trial, self.precision = trial, trial.precision or usual
        try:
            return self._once(candidate, TRIAL, self._facts(TRIAL), "", diagnose=trial.moved is None)
        finally:
            self.precision = usual

    def _learn(self, candidate: Candidate, outcome: Outcome) -> None:
        if outcome.case.probe == "given" and not outcome.case.by_parts:
            self.launches, self._work = self.launches + outcome.launches, max(self._work, outcome.launches.work)
        if not candidate.constants and candidate.loaded:
            self.loaded = candidate.loaded
        if not candidate.constants and candidate.pairing:
            self._pairings[self.setup.init_source] = candidate.pairing

    # One putting of a case: stage it, call the candidate, compare, decide

    def _repeatedly(
        self, candidate: Candidate, case: Case, facts: policy.Facts, number: int, diagnose: bool
    ) -> Outcome:
        outcomes: list[Outcome] = []
        while len(outcomes) < case.times and all(o.comparison and not o.sampled for o in outcomes):
            outcomes.append(self._once(candidate, case, facts, f"{number} {len(outcomes)}", diagnose))
        return policy.of_identical_calls(outcomes, facts) if len(outcomes) > 1 else outcomes[0]

    def _once(self, candidate: Candidate, case: Case, facts: policy.Facts, number: str, diagnose: bool) -> Outcome:
        label, step = "", 0
        asked = replace(case, emulation=replace(case.emulation, limit=LARGE_WORK)) if facts.large else case
        seconds = min(self.options.timeout, ENLARGED_SECONDS) if facts.enlarged else self.options.timeout
        try:
            candidate.build()
            for anew in (False, True):  # the oracle may drop a case, and draw it otherwise, before it is compared
                staging = self.oracle.stage(ref := candidate.ref(case), anew=anew)
                label, reports = staging.label, list[Report]()
                candidate.begin(case, staging.form)
                for step in range(-len(staging.before), len(staging.calls)):
                    reports.append(candidate.call(asked, staging, step, number, seconds))
                if comparison := self._compare(case, ref, staging, reports, diagnose):
                    outcome = self._compared(candidate, case, label, comparison, reports)
                    if sample.is_wanted(outcome) and not self.options.turns_off(RANDOM.probe):
                        outcome = sample.taken(candidate, outcome, ref, staging, self.rule, seconds)
                    return policy.decide(outcome, replace(facts, weights=self.doubt_of_weights(candidate, outcome)))
            raise Unable("the problem drew other inputs each time that the case was made")
        except Stopped as stopped:
            outcome = replace(_stopped(candidate, case, label, stopped.stop), beforehand=step < 0 and not case.own)
            outcome = policy.decide(outcome, facts)
            return replace(outcome, effort=outcome.effort + COMPILE_EFFORT * (stopped.stop.kind is StopKind.HUNG))
        except Unable as unable:
            return policy.not_run(case, unable.code, str(unable), label)

    def _compare(
        self, case: Case, ref: CaseRef, staging: Staging, reports: list[Report], diagnose: bool
    ) -> Comparison | None:
        conduct = case.conduct if self.options.watches_memory or case.probe == "memory" else None
        rule = replace(self.rule, diagnose=diagnose, conduct=conduct)
        try:
            return self.oracle.ask(requests.Compare(ref, staging.serial, reports[len(staging.before) :], rule))
        except Garbled as garbled:
            raise malformed(str(garbled)) from None

    def _compared(
        self, candidate: Candidate, case: Case, label: str, comparison: Comparison, reports: list[Report]
    ) -> Outcome:
        launches, work = sum((report.launches for report in reports), Launches()), None
        if case.traced and (reference := self.plan("work").reference):
            work = Attribution([r.trace for r in reports if r.trace], reference, candidate.survey.stateful)
        if case.probe == "given" and comparison.standing is Standing.MARGINAL:
            comparison = comparison.in_light_of(
                [e for e in comparison.strays if self._strays.setdefault(e, case) != case]
            )
        return Outcome(
            case,
            _label(case, launches) or label,
            comparison,
            drew=any(report.drew for report in reports),
            work=work,
            launches=launches,
            variables=reports[-1].variables,
            effort=launches.work + COMPILE_EFFORT * reports[-1].compiled,
        )

    def run_blank(self) -> Stop | None:
        """How a brief call at the given size is stopped, on inputs without values. Any size can be afforded."""
        with suppress(Unable, BadInput):
            found = self._visitor.blank(FULL, self.uncut.problem, briefly=ENLARGED_SECONDS)
            return found if isinstance(found, Stop) else None
        return None

    def visit(self, case: Case, sizes: Mapping[str, int], known: Stop | None = None) -> Outcome:
        if self.session.device != "cpu":
            return policy.not_run(case, Code.MACHINE, "only the interpreter can run a sample of a launch")
        return self._visitor.visit(case, sizes, known)

    def visit_given(self, known: Stop | None = None) -> Outcome:
        return self.visit(FULL, self._uncut_sizes, known)

    @property
    def _visitor(self) -> Visitor:
        self.server.warm(OF_META_KERNELS)
        worker = partial(Worker, self.server, self.allowance)
        return Visitor(self.oracle, worker, self.task, self.setup, self.usual, self.rule, self.doubt_of_weights)

    @property
    def _uncut_sizes(self) -> dict[str, int]:
        return {name: self.given_sizes[name] for name in self.cut}

    @property
    def enlarged(self) -> Mapping[str, int]:
        with suppress(Unable, BadInput):  # its inputs cannot be made without their values
            return self.oracle.ask(requests.Enlarge(self.problem, self._uncut_sizes))
        return {}

    # The facts that the policy needs

    def _facts(self, case: Case) -> policy.Facts:
        patient = case.emulation.limit is None and self._is_patient(self.allowance.work)
        facts = policy.Facts(self.options, self.problem.spell, patient=patient, marked=self.survey.marked)
        if self._replays or not case.sizes:
            return facts
        usual = {name: axis.given for axis in self.plan("sizes").axes for name in axis.names}
        given = usual | self._uncut_sizes
        growth = max(size / usual[name] for name, size in case.sizes.items())
        return replace(facts, growth=growth, within_given=all(n <= given[name] for name, n in case.sizes.items()))

    def _is_patient(self, work: float) -> bool:
        return work >= max(PATIENT_WORK, PATIENCE * self._work)

    def doubt_of_weights(self, candidate: Candidate, outcome: Outcome) -> str:
        """A case that held with the same pairs has proved them, and so has an error that is only rounding."""
        if not outcome.differs_in_values or candidate.trial:
            return ""
        case, pairing = outcome.case, candidate.build()
        if outcome.comparison and outcome.comparison.behaves_like:
            if pairing.by_order(case.reweighted):  # for the replays, which do not ask for the precision
                self._matches.setdefault(case.reweighted, Match(refuted=True))
            return ""
        resized = candidate.constants or (case.probe == FULL.probe and self.cut)
        same = not resized or (pairing.carried and not pairing.missing)
        if not (same and self._answers):
            as_given = not (self.survey.shares_weights or pairing.copies())  # the user's two modules are alike
            guessed = "" if as_given else matching.doubt(pairing, False, self._matches.get(False) if same else None)
            if doubt := pairing.doubt(outcome.drew) or guessed:
                return doubt
        if case == ENLARGED:  # which no earlier case can have shown
            return matching.by_order(pairing.nameless(candidate.ref(case).variant.enlarged))
        return matching.doubt(pairing, True, self._matches.get(True)) if case.reweighted else ""

    @cached_property
    def given_sizes(self) -> Mapping[str, int]:
        return self.oracle.ask(requests.Open(self.uncut.problem)).given

    # For the probes, and for what follows a failure

    @cached_property
    def server(self) -> Server:
        return self.session.server_for(self.uncut.pair)

    @property
    def rule(self) -> Rule:
        return Rule(self.precision, self.options.tolerances)

    @property
    def pairing(self) -> Pairing:
        """Known once the candidate has been built."""
        return self._pairings[self.setup.init_source]

    @property
    def usual(self) -> Pairing | None:
        return self._pairings.get(self.setup.init_source)

    @property
    def changes(self) -> Changes:
        return self.pairing.changes(self.setup.copying)

    def plan(self, probe: str) -> Plan:
        return self.oracle.ask(requests.MakePlan(self.problem, probe))

    def candidate(self, case: Case) -> Candidate:
        """The one that would get this case. Raises Unable if the reference does not accept the case's sizes."""
        held, sizes, target = self._candidate, case.constants, case.emulation.target
        if held and (held.constants, held.target) == (sizes, target) and not (case.fresh and held.history):
            return held
        survey = self.oracle.ask(requests.Inspect(self.problem, case.id)) if sizes else self.survey
        # On a GPU a process costs a context, and every call is poisoned: only a first call at other sizes needs one.
        anew = case.fresh and (self.session.device == "cpu" or case.name.startswith(AFTER))
        if not self._reloads or (anew and self._worker and self._worker.has_libraries):
            self.close()
        reloaded, self._worker = self._worker is not None, self._worker or Worker(self.server, self.allowance)
        self._candidate = Candidate(
            self.oracle, self._worker, self.task, survey, self.setup, sizes, target, reloaded, self.usual
        )
        return self._candidate

    def history(self, case: Case) -> list[Case]:
        """What the model that would get this case has run."""
        held = self._candidate
        return list(held.history) if held and held.constants == case.constants and not case.fresh else []

    @cached_property
    def has_backward(self) -> bool | Stop:
        """Of its own."""
        candidate = self.candidate(case := Case("gradients", "own"))
        try:
            candidate.build()
            return candidate.worker.ask(FindBackward()) and candidate.differentiate(case).own
        except Stopped as stopped:
            self.close()
            return stopped.stop

    def after_first(self, cases: Sequence[Case]) -> list[Case]:
        """As a replay must run them. The first draw may have settled, or proved, how the weights are paired."""
        guessed = self.usual and (self.usual.doubt(draws_in_call=True) or self.usual.by_order(reweighted=False))
        needed = self.setup != Setup() or guessed or False in self._matches
        return [FIRST, *cases] if needed and cases[0] != FIRST else list(cases)

    def command(self, cases: Sequence[Case], repeat: int = 1) -> str:
        """That replays these cases."""
        more = ["--repeat", str(repeat)] if repeat > 1 else []
        task = self.uncut if cases[-1].probe == FULL.probe else self.task
        return task.using(precision=self.precision).command("replay", cases, *more)


def _stopped(candidate: Candidate, case: Case, label: str, stop: Stop) -> Outcome:
    on_import, launches = candidate.loaded is None and not stop.past_import, stop.launches
    label = _label(case, launches) or label
    return Outcome(case, label, stop=stop, on_import=on_import, launches=launches, effort=launches.work)


def _label(case: Case, launches: Launches) -> str:
    return "; ".join(launches.raced if case.emulation.config is None else launches.chosen)


def _merit(outcome: Outcome) -> tuple[bool, bool, bool]:
    return outcome.held, bool(outcome.comparison and outcome.comparison.fits), outcome.differs_in_values
