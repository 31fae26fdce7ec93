"""What a pool asks of the place where candidates are judged: this machine, or a cluster."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from kernvet.judge.account import Account
from kernvet.problems.pair import Pair
from kernvet.results import Result

UNFINISHED = "kernvet could not finish it: "  # starts the reason of a result that says nothing of its files


@dataclass(frozen=True, slots=True)
class Task:
    pair: Pair
    texts: Mapping[str, bytes] = field(default_factory=dict)  # those of its two paths that are only names for these
    builds: bool = False  # the candidate may build an extension when it is imported
    terms: Mapping[str, float] = field(default_factory=dict)  # settings of its own

    @property
    def problem(self) -> tuple[str, bytes | None, str | None]:
        """Equal for the tasks that share envelopes."""
        problem = self.pair.problem
        return problem.path, self.texts.get(problem.path), problem.workload["uuid"] if problem.workload else None

    def inconclusive(self, reason: str) -> Result:
        return Account(reason=reason).result(self.pair)


class Lost(Exception):
    """A job has ended, which is no evidence against its candidate."""


class DeviceLost(Lost):
    """Its candidate gets no other device, since it may have been the cause."""


class Job(Protocol):
    """Judges one task at a time, on one device. Any method but `close` may raise Lost."""

    def start(self) -> None:
        """Returns when it is warm. Raises BadInput if it never will be."""

    def judge(self, task: Task) -> Result: ...

    def close(self) -> None:
        """From any thread, and at any time. A call that is under way then raises Lost."""


@dataclass(frozen=True)
class Executor:
    """Each callable makes a job, at once, and later the one that takes its place."""

    jobs: Sequence[Callable[[], Job]]
    builders: Sequence[Callable[[], "Builder"]] = ()
    close: Callable[[], None] = lambda: None
    device: str | None = None  # where that is known before its jobs start


class Builder(Protocol):
    """A job that only fills the cache of extensions, and leaves the device alone."""

    def start(self) -> None: ...

    def build(self, task: Task) -> None: ...

    def close(self) -> None: ...
