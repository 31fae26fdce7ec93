"""Hands tasks to an executor's jobs, from a thread each, and replaces the jobs that are lost."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from kernvet.batch.executor import Builder, DeviceLost, Executor, Job, Lost, Submission
from kernvet.core.result import BadInput, Code, Result
from kernvet.judge.account import unjudged
from kernvet.problems import neighbours

MOST_LOSSES = 3  # of jobs under one task, or of one job as it starts

Made = TypeVar("Made", Job, Builder)


# The tasks that wait, and which of them a job gets next.


@dataclass(slots=True, eq=False)
class Entry:
    task: Submission
    future: Future[Result]
    number: int  # in the order of arrival
    losses: int = 0  # of jobs that were judging it
    abandoned: bool = False


class Waiting:
    """A job keeps to its problem, whose envelopes its oracle holds, and joins another job's only if none is left.

    Tasks that came after the job took up its problem wait their turn, so that a busy problem starves no other.
    """

    def __init__(self) -> None:
        self._lines: dict[Hashable, deque[Entry]] = {}  # the one that has gone longest without a job comes first
        self._seats: dict[int, tuple[Hashable, int]] = {}  # each job's problem, and the arrivals until it sat down
        self._arrivals = 0

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, task: Submission, future: Future[Result]) -> Entry:
        self._arrivals += 1
        self._lines.setdefault(task.problem, deque()).append(entry := Entry(task, future, self._arrivals))
        return entry

    def put_back(self, entry: Entry) -> None:
        self._lines.setdefault(entry.task.problem, deque()).appendleft(entry)

    def take(self, job: int) -> Entry:
        problem, arrivals = self._seats.get(job, (None, 0))
        if problem not in self._lines or self._lines[problem][0].number > arrivals:
            self.leave(job)
            problem = self._choose(problem)
            self._seats[job] = problem, self._arrivals
        entry = self._lines[problem].popleft()
        if not self._lines[problem]:
            del self._lines[problem]
        return entry

    def _choose(self, last: Hashable) -> Hashable:
        if last in self._lines:
            self._lines[last] = self._lines.pop(last)
        seated = Counter(problem for problem, _ in self._seats.values())
        free = next((problem for problem in self._lines if not seated[problem]), None)
        return free or max(
            self._lines, key=lambda problem: (len(self._lines[problem]) / seated[problem], problem == last)
        )

    def remove(self, future: Future[Result]) -> Entry | None:
        for problem, line in self._lines.items():
            for entry in (entry for entry in line if entry.future is future):
                line.remove(entry)
                if not line:
                    del self._lines[problem]
                return entry
        return None

    def leave(self, job: int) -> None:
        self._seats.pop(job, None)

    def clear(self) -> list[Entry]:
        lines, self._lines = self._lines, {}
        return [entry for line in lines.values() for entry in line]


class Pool:
    """Thread-safe. Every future ends: with a Result, with BadInput if no job is left, or cancelled."""

    def __init__(self, executor: Executor, warn: Callable[[str], None] = lambda text: None) -> None:
        self._executor, self._warn = executor, warn
        self._waiting, self._unbuilt, self._changed = Waiting(), deque[Entry](), threading.Condition()
        self._open: set[Job | Builder] = set()
        self._judging_now: dict[Future[Result], tuple[Entry, Job]] = {}
        self.jobs = len(executor.jobs)  # that are left
        self._unfinished, self._closed, self._failure = 0, False, ""
        self._builders = len(executor.builders)
        self._threads = [threading.Thread(target=self._judging, args=job) for job in enumerate(executor.jobs)]
        self._threads += [threading.Thread(target=self._building, args=(make,)) for make in executor.builders]
        for thread in self._threads:
            thread.name, thread.daemon = "kernvet-job", True
            thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def submit(self, tasks: Iterable[tuple[Submission, Future[Result]]]) -> None:
        """All at once, so that no job chooses before it has seen them."""
        with self._changed:
            if self._closed:
                raise RuntimeError("The judge is closed.")
            if self._failure:
                raise BadInput(self._failure)
            for task, future in tasks:
                entry, self._unfinished = self._waiting.add(task, future), self._unfinished + 1
                self._unbuilt += [entry] if task.builds and self._builders else []
                future.add_done_callback(self._finished)
            self._changed.notify_all()

    def abandon(self, future: Future[Result]) -> None:
        """Cancels it, even if it is being judged. Its job stays warm."""
        with self._changed:
            if future in self._judging_now:
                taken, job = self._judging_now[future]
                taken.abandoned = True
                return job.abandon()
            if (entry := self._waiting.remove(future)) in self._unbuilt:
                self._unbuilt.remove(entry)  # type: ignore[arg-type]
        return _cancel(entry) if entry else None

    def drain(self) -> None:
        """Waits for every future, unless a future's callback asks, whose job would wait for itself."""
        with self._changed:
            self._changed.wait_for(lambda: not self._unfinished or threading.current_thread() in self._threads)

    def close(self) -> None:
        """What has not ended is cancelled."""
        with self._changed:
            self._closed, jobs, left = True, list(self._open), self._waiting.clear()
            self._changed.notify_all()
        for job in jobs:
            job.close()
        for entry in left:
            _cancel(entry)
        for thread in () if threading.current_thread() in self._threads else self._threads:
            thread.join()
        self._executor.close()

    def _finished(self, future: Future[Result]) -> None:
        with self._changed:
            self._unfinished -= 1
            if not self._unfinished:
                self._changed.notify_all()

    def _judging(self, number: int, make: Callable[[], Job]) -> None:
        try:
            while job := self._started(make):
                try:
                    while (entry := self._next(number, job)) and self._judged(job, entry):
                        del entry  # or an idle job would keep its last result
                finally:
                    self._end(job)
        except Exception as error:
            self._retire(number, str(error) if isinstance(error, BadInput | Lost) else repr(error))

    def _started(self, make: Callable[[], Made]) -> Made | None:
        """None once the pool is closed."""
        for tries_left in reversed(range(MOST_LOSSES)):
            with self._changed:
                if self._closed:
                    break
                self._open.add(job := make())
            try:
                job.start()
                return job
            except Exception as error:
                self._end(job)
                if not self._closed and not (tries_left and isinstance(error, Lost)):
                    raise
        return None

    def _end(self, job: Job | Builder) -> None:
        job.close()
        with self._changed:
            self._open.discard(job)

    def _next(self, number: int, job: Job) -> Entry | None:
        with self._changed:
            while self._changed.wait_for(lambda: self._closed or self._waiting) and not self._closed:
                entry = self._waiting.take(number)
                if entry.future.running() or entry.future.set_running_or_notify_cancel():
                    self._judging_now[entry.future] = entry, job
                    return entry
        return None

    def _judged(self, job: Job, entry: Entry) -> bool:
        """Whether the job can go on."""
        try:
            result = _result(job, entry.task)
        except Exception as error:
            self._lost(entry, error)
            return False
        if self._release(entry, again=result is None) and result:
            _settle(entry, result)
        return True

    def _release(self, entry: Entry, *, again: bool) -> bool:
        """From its job. Whether it is still to be settled, and was not put back or cancelled."""
        with self._changed:
            del self._judging_now[entry.future]
            unwanted = entry.abandoned or (self._closed and again)
            if again and not unwanted:
                self._waiting.put_back(entry)
                self._changed.notify_all()
        if unwanted:
            _cancel(entry)
        return not (again or unwanted)

    def _lost(self, entry: Entry, error: Exception) -> None:
        entry.losses += 1
        again = self._closed or (entry.losses < MOST_LOSSES and not isinstance(error, DeviceLost))
        if not self._release(entry, again=again):
            return
        why = str(error) if isinstance(error, Lost) else f"it met a fault of its own, {error!r}"
        times = f", {entry.losses} times" if entry.losses > 1 else ""
        _settle(entry, entry.task.unfinished(why + times))

    def _retire(self, number: int, why: str) -> None:
        with self._changed:
            self._waiting.leave(number)
            self.jobs -= 1
            self._failure = failure = "" if self.jobs else f"No job is left to judge with. {why}"
            stranded = self._waiting.clear() if failure else []
        if not (failure or self._closed):
            self._warn(f"One job cannot go on, and the others take its candidates. {why}")
        for entry in stranded:
            if entry.future.running() or entry.future.set_running_or_notify_cancel():
                entry.future.set_exception(BadInput(failure))

    def _building(self, make: Callable[[], Builder]) -> None:
        """It starts with its first task. What it fails to build is built by the job that judges it."""
        builder = None
        with suppress(BadInput, Lost):
            while task := self._next_unbuilt():
                if builder := builder or self._started(make):
                    try:
                        builder.build(task)
                    except Lost:
                        self._end(builder)
                        builder = None
        with self._changed:
            self._builders -= 1
            if not self._builders:  # or every result would be kept for ever
                self._unbuilt.clear()

    def _next_unbuilt(self) -> Submission | None:
        with self._changed:
            while self._changed.wait_for(lambda: self._closed or self._unbuilt) and not self._closed:
                entry = self._unbuilt.popleft()
                if not (entry.future.running() or entry.future.done()):
                    return entry.task
        return None


def _result(job: Job, task: Submission) -> Result | None:
    if why := neighbours.changed(task.sources):
        return unjudged(task.pair, Code.REFERENCE, why)
    result = job.judge(task)
    if why := neighbours.changed(task.sources):
        return unjudged(task.pair, Code.REFERENCE, why, blameless=False)
    return result and replace(result, id=task.pair.id)


def _settle(entry: Entry, result: Result) -> None:
    """A future of the caller's own kind may raise as it takes the result, and a callback may call `sys.exit`."""
    try:
        entry.future.set_result(result)
    except BaseException as error:
        with suppress(InvalidStateError):
            entry.future.set_exception(error)


def _cancel(entry: Entry) -> None:
    """So that `concurrent.futures.wait` hears of it too."""
    if entry.future.cancel():
        entry.future.set_running_or_notify_cancel()
    else:
        with suppress(InvalidStateError):
            entry.future.set_exception(CancelledError())
