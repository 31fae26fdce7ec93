"""A visit to a size that cannot be run whole: the host's code on blank memory, and a sample of each launch."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.case import FIRST, FULL, Case, Emulation
from kernvet.core.codec import Garbled
from kernvet.core.protocol import Packed, Visited
from kernvet.core.result import BadInput, Code
from kernvet.core.stop import Cause, Stop
from kernvet.judge import policy
from kernvet.judge.candidate import Candidate, Setup
from kernvet.judge.task import Task
from kernvet.oracle import requests
from kernvet.oracle.client import Oracle, Unable
from kernvet.probes.outcome import Outcome
from kernvet.probes.pairing import Pairing
from kernvet.problems.pair import Problem
from kernvet.worker.client import Stopped, Worker
from kernvet.worker.requests import Load, Visit

SECONDS = 10.0  # for the host's code, which may be busy with untouched memory in ways that no mode sees


@dataclass
class Visitor:
    """`task` has the sizes at which the candidate is run whole."""

    oracle: Oracle
    worker: Callable[[], Worker]
    task: Task
    setup: Setup
    usual: Pairing | None
    rule: requests.Rule
    doubt_of_weights: Callable[[Candidate, Outcome], str]
    _doubt: str = ""  # what that said of the values that were judged

    def visit(self, case: Case, sizes: Mapping[str, int], known: Stop | None = None) -> Outcome:
        """At the task's sizes, but for these. `known` is how a whole run at the task's sizes was stopped."""
        facts = policy.Facts(self.task.options, self.task.problem.spell)
        label = ", ".join(f"{name}={size}" for name, size in sizes.items())
        try:
            outcome = self._seen(Outcome(case, label), sizes)
            if (stop := outcome.stop) is None:
                return policy.of_a_visit(outcome, replace(facts, weights=self._doubt))
            is_news = policy.is_evidence(stop) and not policy.is_alike(stop, known)
            control = self.blank(case, self.task.problem) if is_news else None
            return policy.of_a_stopped_visit(outcome, control if isinstance(control, Stop) else None, facts)
        except (Unable, BadInput) as unable:
            return policy.not_run(case, getattr(unable, "code", Code.REFERENCE), str(unable), label)

    def _seen(self, outcome: Outcome, sizes: Mapping[str, int]) -> Outcome:
        """On blank memory, and then with values where those could settle a fault or be judged."""
        found = self.blank(outcome.case, self.task.problem.at(sizes))
        if isinstance(found, Stop):
            outcome = replace(outcome, stop=found, launches=found.launches)
            wants_values = Cause.MISLED in found.causes and Cause.HEAVY not in found.causes
        else:
            outcome = replace(outcome, comparison=Comparison(Standing.INSIDE), visited=replace(found, samples=None))
            wrote = found.samples is not None and bool(found.samples.tensors.placements)
            wants_values = wrote and found.is_light and not outcome.case.limit
        return (self._with_values(outcome, sizes) if wants_values else None) or outcome

    def blank(self, case: Case, problem: Problem, briefly: float = 0.0) -> Visited | Stop:
        """`briefly` has the seconds of a call that is only to see whether it raises. Raises Unable or BadInput."""
        blanks = self.oracle.ask(requests.StageBlanks(problem))
        try:
            with closing(self.worker()) as worker:
                path, work = self.task.pair.candidate, worker.allowance.work
                worker.ask(Load(problem, path, work, None, self.task.is_a_file, blank=True))
                request = Visit(blanks, None, self.setup.init_source, sampled=not briefly)
                return self._ask(worker, case, request, briefly)
        except Stopped as stopped:
            return stopped.stop

    def _with_values(self, blank: Outcome, sizes: Mapping[str, int]) -> Outcome | None:
        """The same visit on a batch that repeats real items, if that tells more."""
        with suppress(Unable, BadInput, Garbled):
            staged = self.oracle.ask(requests.StagePeriod(self.task.problem, sizes))
            small = self.task.at({**sizes, **staged.batch})
            survey, large = self.oracle.ask(requests.Inspect(small.problem)), {**staged.given, **sizes}
            with closing(self.worker()) as worker:
                candidate = Candidate(self.oracle, worker, small, survey, self.setup, large, usual=self.usual)
                try:
                    candidate.begin(FIRST)
                    visited = self._ask(worker, blank.case, Visit(staged.blanks, staged.periods))
                except Stopped as stopped:
                    return replace(blank, stop=stopped.stop) if blank.stop and candidate.history else None
            outcome = replace(blank, stop=None, comparison=Comparison(Standing.INSIDE))
            outcome = replace(outcome, visited=replace(visited, samples=None))
            if not (samples := visited.samples) or not samples.tensors.placements:
                return outcome
            comparison = self.oracle.ask(requests.CompareSamples(self.task.problem, sizes, samples, self.rule))
            visited = replace(visited, samples=None, judged=_elements(samples.tensors))
            outcome = replace(outcome, comparison=comparison, visited=visited)
            self._doubt = self.doubt_of_weights(candidate, outcome)
            return outcome
        return None

    def _ask(self, worker: Worker, case: Case, request: Visit, seconds: float = 0.0) -> Visited:
        given = case.probe == FULL.probe
        emulation = Emulation(compile_first=given, target=self.task.options.target if given else None)
        seconds = min(self.task.options.timeout, seconds or SECONDS)
        return worker.ask(replace(request, given=given, emulation=emulation), seconds)


def _elements(samples: Packed) -> int:
    """Each has a value and a place."""
    return sum(sum(placement.shape) for placement in samples.placements.values()) // 2
