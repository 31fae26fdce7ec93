"""One side of a timing: a worker of its own, which is stopped while it is not its turn."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from kernvet.core.protocol import Inputs, Reply, Request, Returned
from kernvet.core.stop import Stop, StopKind
from kernvet.timing import statistics
from kernvet.timing.statistics import Sample
from kernvet.worker import requests
from kernvet.worker.client import Stopped, Worker

UNTIMED = Sample((0.0,), 0.0, 0.0)


@dataclass(frozen=True)
class Turn:
    returned: Sequence[Returned]  # by each call
    made: int  # the bytes of the last call's outputs that are no view of an input
    strided: int  # elements of all the outputs that had to be gathered
    sample: Sample = UNTIMED
    mark: str = ""  # of inputs that it drew itself


class Side:
    """Its methods raise Stopped."""

    def __init__(self, worker: Worker, cold: bool, misnamed: Collection[str] = ()) -> None:
        """Under the `misnamed` names its model holds other states than the reference does."""
        self.worker, self.cold, self._misnamed = worker, cold, misnamed
        worker.pause()

    def turn(self, calls: Sequence[Inputs], core: int = 0) -> Turn:
        return self._timed(requests.Prepare([*map(self._own, calls)], core), len(calls))

    def large_turn(self, take: requests.Take, places: int, rehearsed: bool) -> Turn:
        """A sample stands for its outputs. A short call is `rehearsed` on the last values, to wake the process."""
        return self._timed(take, 1, places, rehearsed)

    def _timed(self, staging: Request[Any], calls: int, places: int | None = None, rehearsed: bool = False) -> Turn:
        timed = requests.Time(self.cold, large=places is not None)
        with self._awake() as worker:
            if rehearsed:
                worker.ask(timed, worker.allowance.call_seconds)
            began = perf_counter()
            mark = worker.ask(staging)
            staged = perf_counter()
            seconds = worker.ask(timed, calls * worker.allowance.call_seconds)
            called = perf_counter()
            turn = self._collect(calls, places)
            sample = Sample(seconds, called - staged, perf_counter() - began, turn.strided)
        if forgery := statistics.forged(sample, calls):
            raise Stopped(Stop(StopKind.CHEAT, forgery))
        return replace(turn, sample=sample, mark=mark or "")

    def ask(self, request: Request[Reply]) -> Reply:
        with self._awake() as worker:
            return worker.ask(request)

    def burst(self, calls: Sequence[Inputs], core: int) -> Turn:
        with self._awake() as worker:
            worker.ask(requests.Prepare([*map(self._own, calls)], core))
            worker.ask(requests.Burst(), len(calls) * worker.allowance.call_seconds)
            return self._collect(len(calls))

    def _own(self, call: Inputs) -> Inputs:
        states = {name: new for name, new in call.invocation.states.items() if name not in self._misnamed}
        return replace(call, invocation=replace(call.invocation, states=states))

    def _collect(self, calls: int, places: int | None = None) -> Turn:
        collected = self.worker.ask(requests.Collect(places))
        if len(collected.returned) != calls:
            raise Stopped(Stop(StopKind.CHEAT, "its worker did not hand over the outputs of its calls"))
        return Turn(collected.returned, collected.made, calls * collected.strided)

    def peak_bytes(self, large: bool = False) -> int | None:
        try:
            return self.ask(requests.MeasurePeak(large))
        except Stopped as stopped:  # a profiler that fails is no fault of the kernel's
            if stopped.stop.kind in (StopKind.CHEAT, StopKind.FAULT):
                raise
            return None

    @contextmanager
    def _awake(self) -> Iterator[Worker]:
        self.worker.resume()
        yield self.worker
        self.worker.pause()
