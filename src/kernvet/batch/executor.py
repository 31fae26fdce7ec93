"""What a pool asks of the place where candidates are judged: this machine, or a cluster."""

import fcntl
import os
import platform
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from kernvet.core.codec import Blob
from kernvet.core.result import Code, Result
from kernvet.judge.account import unjudged
from kernvet.problems.pair import Pair

# Lets the jobs on one device work side by side, and one that times have it alone.
#
# The locks are the machine's, so that other runs take their turns too, and the kernel frees those of a job that dies.


def can_lock(folder: str) -> bool:
    """Some network file systems cannot."""
    try:
        with Turns(folder, "trial").sharing():
            return True
    except OSError:
        return False


class Turns:
    def __init__(self, folder: str, device: str) -> None:
        stem = os.path.join(folder, re.sub(r"[^\w.-]", "-", f"{platform.node()}-{device}"))
        # Whoever waits for `_use` holds `_door`, so that no stream of newcomers keeps a timing waiting.
        self._use, self._door = (Blob(os.open(stem + end, os.O_RDWR | os.O_CREAT, 0o666)) for end in ("", ".door"))
        self._held = fcntl.LOCK_UN
        self.waited = 0.0  # seconds, in all

    @contextmanager
    def sharing(self) -> Iterator[None]:
        try:
            self._take(fcntl.LOCK_SH)
            yield
        finally:
            self._release()

    def give_way(self) -> None:
        """For between two cases, when nothing of this job's runs."""
        if self._held == fcntl.LOCK_SH:
            self._take(fcntl.LOCK_SH)

    @contextmanager
    def alone(self) -> Iterator[None]:
        self._take(fcntl.LOCK_EX)
        try:
            yield
        except Exception:  # not an interrupt, which must not wait for a turn
            self._take(fcntl.LOCK_SH)
            raise
        self._take(fcntl.LOCK_SH)

    def _take(self, kind: int) -> None:
        self._release()
        began = time.monotonic()
        fcntl.flock(self._door.descriptor, fcntl.LOCK_EX)
        try:
            fcntl.flock(self._use.descriptor, kind)
        finally:
            fcntl.flock(self._door.descriptor, fcntl.LOCK_UN)
        self._held, self.waited = kind, self.waited + time.monotonic() - began

    def _release(self) -> None:
        fcntl.flock(self._use.descriptor, fcntl.LOCK_UN)
        self._held = fcntl.LOCK_UN


@dataclass(frozen=True, slots=True)
class Submission:
    """A task on its way to a job, whose options it takes."""

    pair: Pair
    texts: Mapping[str, bytes] = field(default_factory=dict)  # those of its two paths that are only names for these
    builds: bool = False  # the candidate may build an extension when it is imported
    terms: Mapping[str, Any] = field(default_factory=dict)  # options of its own
    secret_draw: int | None = None
    sources: Mapping[str, str] = field(default_factory=dict)  # the problem's, as they were when it was submitted

    @property
    def problem(self) -> tuple[str, bytes | None, str | None]:
        """Equal for the tasks that share envelopes."""
        problem = self.pair.problem
        return problem.path, self.texts.get(problem.path), problem.workload["uuid"] if problem.workload else None

    def unfinished(self, why: str) -> Result:
        """It says nothing of its files, but the candidate may have been the cause."""
        return unjudged(self.pair, Code.MACHINE, f"kernvet could not finish it: {why}", blameless=False)


class Lost(Exception):
    """A job has ended, which is no evidence against its candidate."""


class DeviceLost(Lost):
    """Its candidate gets no other device, since it may have been the cause."""


class Job(Protocol):
    """Judges one task at a time, on one device. Any method but `close` may raise Lost."""

    def start(self) -> None:
        """Returns when it is warm. Raises BadInput if it never will be."""

    def judge(self, task: Submission) -> Result | None:
        """None if it was abandoned."""

    def abandon(self) -> None:
        """From any thread, without waiting. If it comes too late, it hits the next task."""

    def close(self) -> None:
        """From any thread, and at any time. A call that is under way then raises Lost."""


@dataclass(frozen=True)
class Executor:
    """Each callable makes a job, at once, and later the one that takes its place."""

    jobs: Sequence[Callable[[], Job]]
    builders: Sequence[Callable[[], "Builder"]] = ()
    close: Callable[[], None] = lambda: None
    device: str | None = None  # where that is known before its jobs start
    sandbox: str | None = None  # the mechanism, likewise


class Builder(Protocol):
    """A job that only fills the cache of extensions, and leaves the device alone."""

    def start(self) -> None: ...

    def build(self, task: Submission) -> None: ...

    def close(self) -> None: ...
