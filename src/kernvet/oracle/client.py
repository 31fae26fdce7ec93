"""The judge's handle on the oracle."""

from collections.abc import Callable
from typing import Any

from kernvet.core.case import ONLY, Case
from kernvet.core.codec import CAN_SEAL, Garbled
from kernvet.core.protocol import Reply, Request
from kernvet.core.result import BadInput, Code, Read
from kernvet.oracle.requests import Blame, CaseRef, Failure, Inspect, MakePlan, Open, ReadFlags, Stage, Staging
from kernvet.problems.pair import Problem
from kernvet.process.child import Handle, Lost, Server
from kernvet.process.descriptors import spare

MODULE = "kernvet.oracle.service"
LEAST_SECONDS = 30.0  # for loading the problem and calling it once, whatever the timeout
LOADING = (Open, ReadFlags)  # the requests that first run the file as it is written
ENVELOPE_CALLS = 60  # others get this many times as long: an envelope costs many calls
KEPT_REPLIES = 256  # plans and surveys, which are the same for each candidate
KEPT_BLOBS, KEPT_BYTES = 160, 2**26


class Unable(Exception):
    """Something cannot be judged, for a reason that is neither the problem's fault nor the candidate's."""

    def __init__(self, message: str, code: Code = Code.REFERENCE) -> None:
        super().__init__(message)
        self.code = code


class Broken(BadInput):
    """The problem's own code failed."""

    def __init__(self, problem: Problem, cause: str, exception: str = "") -> None:
        super().__init__(f"{problem.subject} is broken: {cause}")
        self.cause, self.exception = cause, exception


class Stagings:
    """A problem's small inputs, for its next candidate. Their files are sealed, and each holds a descriptor."""

    def __init__(self, problem: Problem | None = None) -> None:
        self.problem, self.held = problem, dict[str, Staging]()
        self._blobs, self._bytes = min(KEPT_BLOBS, spare()) if CAN_SEAL else 0, KEPT_BYTES

    def offer(self, key: str, staging: Staging) -> Staging:
        """Candidates ask in one order, so to make room would only drop what is needed next."""
        packed = [inputs.tensors for inputs in (*staging.before, *staging.calls)]
        blobs = [each.blob for each in (*packed, staging.upstream) if each]
        if len(blobs) <= self._blobs and (size := sum(blob.size for blob in blobs)) <= self._bytes:
            self.held[key] = staging
            self._blobs, self._bytes = self._blobs - len([blob.sealed() for blob in blobs]), self._bytes - size
        return staging


class Oracle:
    """Restarts the process when it has died."""

    def __init__(
        self, server_for: Callable[[Problem], Server], call_seconds: float, compile_seconds: float, memory: int
    ) -> None:
        """`memory` is the bytes of the host that its session may use."""
        self._server_for, self._memory = server_for, memory
        self._seconds, self._compile_seconds = max(call_seconds, LEAST_SECONDS), compile_seconds
        self._child: Handle | None = None
        self._serves = ("", False)
        self.losses = 0  # of its process, once a problem had loaded
        self._replies: dict[str, Any] = {}
        self._stagings = Stagings()

    @property
    def reads(self) -> list[Read]:
        return self._child.reads if self._child else []

    def ask(self, request: Request[Reply]) -> Reply:
        """Raises BadInput if the problem is broken, Garbled if a worker's report is, and else Unable."""
        if not isinstance(request, MakePlan | Inspect):
            return self._ask(request)
        if (key := repr(request)) not in self._replies:
            reply: object = self._ask(request)  # type: ignore[misc]
            self._replies = dict(list(self._replies.items())[1 - KEPT_REPLIES :]) | {key: reply}
        return self._replies[key]

    def stage(self, ref: CaseRef, *, anew: bool = False) -> Staging:
        """It may be one that the oracle has dropped since, which its `serial` then shows."""
        if anew or ref.problem != self._stagings.problem:
            self._stagings = Stagings(ref.problem)
        if Case.parse(ref.case.partition(ONLY)[0]).is_secret:
            return self._ask(Stage(ref))
        key = repr((ref.case, ref.variant))
        return self._stagings.held.get(key) or self._stagings.offer(key, self._ask(Stage(ref)))

    def _ask(self, request: Request[Reply]) -> Reply:
        problem: Problem = getattr(request, "ref", request).problem  # type: ignore[union-attr]
        child, loading = self._child_for(problem), isinstance(request, LOADING)
        budgets = {"running": self._seconds * (1 if loading else ENVELOPE_CALLS), "compiling": self._compile_seconds}
        try:
            reply = child.ask(request, Failure, budgets)
        except Lost as lost:
            self.losses += not loading
            if loading:
                raise Broken(problem, f"the reference {lost}.") from None
            raise Unable(f"the process that runs the reference {lost}") from None
        if not isinstance(reply, Failure):
            return reply
        if reply.spent:
            child.close()
        if reply.blame is Blame.NOBODY:
            raise Unable(reply.message, reply.code)
        if reply.blame is Blame.PROBLEM:
            raise Broken(problem, reply.message, reply.exception)
        raise (BadInput if reply.blame is Blame.USAGE else Garbled)(reply.message)

    def _child_for(self, problem: Problem) -> Handle:
        """A file's imports and global settings must not reach the next problem."""
        if self._child is None or not self._child.running or (problem.path, problem.math_sdpa) != self._serves:
            self.close()
            self._serves = problem.path, problem.math_sdpa
            self._child = self._server_for(problem).child(f"{MODULE}:main", self._memory * 3 // 4)
        return self._child

    def close(self) -> None:
        self._replies, self._stagings = {}, Stagings()
        if self._child is not None:
            self._child.close()
