"""The judge's handle on the oracle."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from kernvet.core.result import BadInput
from kernvet.problems.pair import Problem
from kernvet.process.channel import Blob, Message
from kernvet.process.child import Handle, Lost, Server
from kernvet.process.tree import machine_memory

MOST = 160  # each holds a descriptor
MOST_BYTES = 2**26

Packed = tuple[Message, list[Blob]]
MODULE = "kernvet.oracle.service"
LEAST_SECONDS = 30.0  # for loading the problem and calling it once, whatever the timeout
LOADING = ("open", "environment")  # the verbs that first run the file as it is written
ENVELOPE_CALLS = 60  # other verbs get this many times as long: an envelope costs many calls
SETTLED = ("plan", "resize", "make")  # verbs whose replies only describe cases, and are the same for each candidate
KEPT_REPLIES = 1024


# The judge's copies of a problem's small inputs, which each candidate gets without a word to the oracle.


class Inputs:
    """Only those with a `mark` are kept: their file is sealed, and the oracle can tell if it has drawn others since."""

    def __init__(self) -> None:
        self._problem: Problem | None = None
        self._held: dict[str, Packed] = {}
        self._bytes = 0

    def get(self, problem: Problem, fields: Message, ask: Callable[[], Packed]) -> Packed:
        if problem != self._problem:
            self._problem, self._held, self._bytes = problem, {}, 0
        if kept := self._held.get(key := repr(fields)):
            return kept
        reply, blobs = ask()
        # Candidates ask in one order, so to make room would only drop what is needed next.
        if reply["mark"] and len(self._held) < MOST and self._bytes < MOST_BYTES:
            self._held[key] = reply, blobs
            self._bytes += os.fstat(blobs[0].descriptor).st_size
        return reply, blobs


class Unable(Exception):
    """The oracle cannot answer, for a reason that is neither the problem's fault nor the candidate's."""


class Redrawn(Unable):
    """The inputs that were kept for a case are not those that it has now. They have been dropped."""


class Oracle:
    """Restarts the process when it has died."""

    def __init__(
        self, server: Server, server_for: Callable[[Problem], Server], call_seconds: float, compile_seconds: float
    ) -> None:
        self._server, self._seconds, self._compile_seconds = server, max(call_seconds, LEAST_SECONDS), compile_seconds
        self._child: Handle | None = None
        self._serves = ("", False)
        self._server_for = server_for
        self._replies: dict[str, Message] = {}
        self._inputs = Inputs()

    @property
    def server(self) -> Server:
        """Whose environment no flag of the candidate's has touched."""
        return self._server

    def ask(self, verb: str, problem: Problem, *blobs: Blob, **fields: Any) -> tuple[Message, list[Blob]]:
        """Raises BadInput if the problem is broken, else Unable."""
        if verb not in SETTLED:
            return self._ask(verb, problem, *blobs, **fields)
        if (key := repr((verb, vars(problem), fields))) not in self._replies:
            reply = self._ask(verb, problem, *blobs, **fields)[0]
            if len(self._replies) >= KEPT_REPLIES:
                del self._replies[next(iter(self._replies))]
            self._replies[key] = reply
        return self._replies[key], []

    def inputs(self, problem: Problem, **fields: Any) -> tuple[Message, list[Blob]]:
        """Perhaps as they were for an earlier candidate, so `compare` must be shown their mark."""
        return self._inputs.get(problem, fields, partial(self._ask, "inputs", problem, **fields))

    def _ask(self, verb: str, problem: Problem, *blobs: Blob, **fields: Any) -> tuple[Message, list[Blob]]:
        # A file's imports and global settings must not reach the next problem.
        if self._child is None or not self._child.running or (problem.path, problem.math_sdpa) != self._serves:
            self.close()
            self._serves = problem.path, problem.math_sdpa
            self._child = self._server_for(problem).child(f"{MODULE}:main", machine_memory() * 3 // 4)
        budgets = {
            "running": self._seconds * (1 if verb in LOADING else ENVELOPE_CALLS),
            "compiling": self._compile_seconds,
        }
        try:
            reply, parts = self._child.ask(
                {"verb": verb, "problem": problem.to_json(), **fields}, *blobs, budgets=budgets
            )
        except Lost as lost:
            if verb in LOADING:
                raise BadInput(f"{problem.path} is broken: the reference {lost}.") from None
            raise Unable(f"the process that runs the reference {lost}") from None
        if failure := reply.get("failure"):
            if failure["spent"]:  # only a new process can use the device again
                self._child.close()
            raise (BadInput if failure["kind"] == "broken" else Unable)(failure["message"])
        if reply.get("redrawn"):
            self._inputs = Inputs()
            raise Redrawn("the problem drew other inputs for the same case and seed")
        return reply, parts

    def close(self) -> None:
        self._replies, self._inputs = {}, Inputs()
        if self._child is not None:
            self._child.close()
