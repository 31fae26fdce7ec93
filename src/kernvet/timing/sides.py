"""The two sides of a timing, each in a worker of its own, which is stopped while it is not its turn."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from time import perf_counter

from kernvet.core.codec import Blob
from kernvet.core.stop import StopKind
from kernvet.oracle.client import Unable
from kernvet.probes.question import FIRST
from kernvet.probes.trial import Trial
from kernvet.process.channel import Message
from kernvet.timing import statistics
from kernvet.timing.plan import COMPILE, Plan
from kernvet.timing.statistics import Sample
from kernvet.worker.client import Stopped, Worker

UNTIMED = Sample((0.0,), 0.0, 0.0)


@dataclass(frozen=True)
class Turn:
    reports: list[Message]  # of each call's outputs
    blob: Blob
    made: int  # the bytes of the last call's outputs that are no view of an input
    strided: int  # elements of all the outputs that had to be gathered
    sample: Sample = UNTIMED


class Side:
    """Its methods raise Stopped."""

    def __init__(self, worker: Worker, cold: bool) -> None:
        self.worker, self.cold = worker, cold
        worker.pause()

    def turn(self, calls: list[Message], inputs: Blob) -> Turn:
        with self._awake() as worker:
            began = perf_counter()
            worker.ask("stage", inputs, calls=calls)
            staged = perf_counter()
            timed, _ = worker.ask("time", seconds=len(calls) * worker.limits.call_seconds, cold=self.cold)
            called = perf_counter()
            turn = self._collect(len(calls))
            sample = Sample(timed.get("seconds", ()), called - staged, perf_counter() - began, turn.strided)
        if forgery := statistics.forged(sample, len(calls)):
            raise Stopped(StopKind.CHEAT, forgery)
        return replace(turn, sample=sample)

    def burst(self, calls: list[Message], inputs: Blob) -> Turn:
        with self._awake() as worker:
            worker.ask("stage", inputs, calls=calls)
            worker.ask("burst", seconds=len(calls) * worker.limits.call_seconds)
            return self._collect(len(calls))

    def _collect(self, calls: int) -> Turn:
        collected, blobs = self.worker.ask("collect")
        if len(blobs) != 1 or len(collected.get("reports", ())) != calls:
            raise Stopped(StopKind.CHEAT, "its worker did not hand over the outputs of its calls")
        return Turn(collected["reports"], blobs[0], collected["made"], calls * collected["strided"])

    def peak_bytes(self) -> int | None:
        with self._awake() as worker:
            return worker.ask("peak")[0]["bytes"]

    @contextmanager
    def _awake(self) -> Iterator[Worker]:
        self.worker.resume()
        yield self.worker
        self.worker.pause()


@contextmanager
def candidate(trial: Trial, cold: bool) -> Iterator[Side]:
    """In a new worker: what the probes left behind, such as code compiled for many sizes, is not its speed."""
    trial.close()
    with closing(trial):
        sitting = trial.sitting(FIRST)
        sitting.begin(FIRST)
        yield Side(sitting.worker, cold)


@contextmanager
def baseline(trial: Trial, plan: Plan, precision: str | None, cold: bool) -> Iterator[Side]:
    """Raises Unable."""
    name, is_file = plan.baseline, not plan.against_reference
    pair = replace(trial.pair, candidate=name if is_file else trial.pair.problem.path, environment={})
    rig = replace(trial.rig, server=trial.rig.server_for(pair) if trial.rig.server_for else trial.rig.oracle.server)
    if is_file:
        with closing(Trial(rig, pair)) as other:
            if not (outcome := other.attempt(FIRST, diagnose=False)).held:
                raise Unable(f"the baseline {name} does not pass: {outcome.message}")
            if outcome.launches.programs:
                raise Unable(f"the baseline {name} is interpreted, so its speed means nothing")
            with candidate(other, cold) as side:
                yield side
        return
    with closing(Worker(rig.server, rig.limits)) as worker:
        fields: Message = {"problem": trial.pair.problem.to_json(), "work_limit": rig.limits.work}
        try:
            worker.ask("baseline", compiled=name == COMPILE, precision=precision, **fields)
        except Stopped as stopped:
            raise Unable(f"the baseline {stopped.message}") from None
        yield Side(worker, cold)
