"""The judge's copies of a problem's small inputs, which each candidate gets without a word to the oracle."""

import os
from collections.abc import Callable

from kernvet.problems.pair import Problem
from kernvet.runtime.channel import Blob, Message

MOST = 160  # each holds a descriptor
MOST_BYTES = 2**26

Packed = tuple[Message, list[Blob]]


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
