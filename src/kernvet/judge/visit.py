"""A visit to a size that cannot be run whole: the host's code on blank memory, and a sample of each launch."""

from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.case import FIRST, FULL, Case, Emulation
from kernvet.core.codec import Garbled
from kernvet.core.protocol import Packed, Visited
from kernvet.core.result import BadInput, Code
from kernvet.core.stop import Stop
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

    def visit(self, case: Case, sizes: Mapping[str, int], known: Stop | None = None) -> Outcome:
        """At the task's sizes, but for these. `known` is how a whole run at the task's sizes was stopped."""
        problem, facts = self.task.problem.at(sizes), policy.Facts(self.task.options, self.task.problem.spell)
        label = ", ".join(f"{name}={size}" for name, size in sizes.items())
        try:
            found = self.blank(case, problem)
            if isinstance(found, Stop):
                outcome = Outcome(case, label, stop=found, launches=found.launches)
                is_news = policy.is_evidence(found) and not policy.is_alike(found, known)
                control = self.blank(case, self.task.problem) if is_news else None
                return policy.of_a_stopped_visit(outcome, control if isinstance(control, Stop) else None, facts)
        except (Unable, BadInput) as unable:
            return policy.not_run(case, getattr(unable, "code", Code.REFERENCE), str(unable), label)
        outcome = Outcome(case, label, Comparison(Standing.INSIDE), visited=replace(found, samples=None))
        if found.samples and found.samples.tensors.placements and not case.limit:
            with suppress(Unable, BadInput, Stopped, Garbled):
                return self._with_values(outcome, sizes, facts)
        return policy.of_a_visit(outcome, facts)

    def blank(self, case: Case, problem: Problem, briefly: float = 0.0) -> Visited | Stop:
        """`briefly` has the seconds of a call that is only to see whether it raises. Raises Unable or BadInput."""
        blanks = self.oracle.ask(requests.StageBlanks(problem))
        try:
            with closing(self.worker()) as worker:
                worker.ask(Load(problem, self.task.pair.candidate, worker.allowance.work, None, self.task.is_a_file))
                return self._ask(
                    worker, case, Visit(blanks, None, self.setup.init_source, sampled=not briefly), briefly
                )
        except Stopped as stopped:
            return stopped.stop

    def _with_values(self, outcome: Outcome, sizes: Mapping[str, int], facts: policy.Facts) -> Outcome:
        staged = self.oracle.ask(requests.StagePeriod(self.task.problem, sizes))
        small = self.task.at({**sizes, **staged.batch})
        survey, large = self.oracle.ask(requests.Inspect(small.problem)), {**staged.given, **sizes}
        with closing(self.worker()) as worker:
            candidate = Candidate(self.oracle, worker, small, survey, self.setup, large, usual=self.usual)
            candidate.begin(FIRST)
            visited = self._ask(worker, outcome.case, Visit(staged.blanks, staged.periods))
        if visited.samples is None:
            raise Garbled
        comparison = self.oracle.ask(requests.CompareSamples(self.task.problem, sizes, visited.samples, self.rule))
        visited = replace(visited, samples=None, judged=_elements(visited.samples.tensors))
        outcome = replace(outcome, comparison=comparison, visited=visited)
        return policy.of_a_visit(outcome, replace(facts, weights=self.doubt_of_weights(candidate, outcome)))

    def _ask(self, worker: Worker, case: Case, request: Visit, seconds: float = 0.0) -> Visited:
        given = case.probe == FULL.probe
        emulation = Emulation(compile_first=given, target=self.task.options.target if given else None)
        seconds = min(self.task.options.timeout, seconds or SECONDS)
        return worker.ask(replace(request, given=given, emulation=emulation), seconds)


def _elements(samples: Packed) -> int:
    """Each has a value and a place."""
    return sum(sum(placement.shape) for placement in samples.placements.values()) // 2
