"""The tasks that wait, and which of them a job gets next."""

from collections import Counter, deque
from collections.abc import Hashable
from concurrent.futures import Future
from dataclasses import dataclass

from kernvet.judge.batch.executor import Task
from kernvet.results import Result


@dataclass(slots=True)
class Entry:
    task: Task
    future: Future[Result]
    number: int  # in the order of arrival
    losses: int = 0  # of jobs that were judging it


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

    def add(self, task: Task, future: Future[Result]) -> Entry:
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

    def leave(self, job: int) -> None:
        self._seats.pop(job, None)

    def clear(self) -> list[Entry]:
        lines, self._lines = self._lines, {}
        return [entry for line in lines.values() for entry in line]
