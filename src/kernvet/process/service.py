"""The child's side of a channel: answers requests, and says which phase it is in."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from inspect import getmembers, isfunction
from types import NoneType
from typing import Any, get_args, get_type_hints

from kernvet.core.codec import Blob, decoder, restored
from kernvet.core.protocol import Request
from kernvet.core.result import Read
from kernvet.process import reads
from kernvet.process.channel import Channel


@dataclass(frozen=True)
class Asked:
    verb: str  # the name of the request's class
    request: Any


@dataclass(frozen=True)
class Answer:
    """One of: a new phase, a file that is about to be read, the reply, or what went wrong.

    The asker knows the types of the last two.
    """

    phase: str | None = None
    read: Read | None = None
    reply: Any = None
    failure: Any = None


def asked(request: Request[Any]) -> Asked:
    return Asked(type(request).__name__, request)


@cache
def reply_type(request: type) -> Any:
    return get_args(request.__orig_bases__[0])[0] or NoneType  # type: ignore[attr-defined]


@cache
def handlers(role: type) -> dict[str, tuple[type, str]]:
    """By verb, the request's type and its handler: the role's one method that takes a `request` of that type."""
    found = {}
    for name, method in getmembers(role, isfunction):
        if not name.startswith("_") and "request" in method.__annotations__:
            kind, reply = map(get_type_hints(method).get, ("request", "return"))
            if reply != reply_type(kind):
                raise TypeError(f"{role.__name__}.{name} must return {reply_type(kind)}")
            decoder(kind)  # now, so that no child of a fork server has to make it
            found[kind.__name__] = kind, name  # type: ignore[union-attr]
    return found  # type: ignore[return-value]


def handle(role: object, question: Asked, blobs: Sequence[Blob]) -> object:
    kind, method = handlers(type(role))[question.verb]  # type: ignore[arg-type]
    return getattr(role, method)(restored(kind, question.request, blobs))


@dataclass(frozen=True)
class Service:
    """What a child process runs."""

    role: object  # it has the handlers
    describe: Callable[[BaseException], object]  # gives the failure that an exception of theirs comes to
    around: Callable[[], Any] | None = None  # gives the context in which each runs

    def reply(self, question: Asked, blobs: Sequence[Blob]) -> object:
        if self.around is None:
            return handle(self.role, question, blobs)
        with self.around():
            return handle(self.role, question, blobs)


def serve(channel: Channel, service: Service) -> None:
    """Until the judge hangs up."""
    pid = os.getpid()
    while True:
        try:
            message, blobs = channel.receive()
        except EOFError:
            return
        try:
            answer = Answer(reply=service.reply(restored(Asked, message), blobs))
        except BaseException as error:
            answer = Answer(failure=service.describe(error))
        if os.getpid() != pid:
            os._exit(0)  # the user's code forked, and both halves came back
        channel.send(answer)
        del answer, blobs


def reporting_reads(channel: Channel) -> Callable[[str, tuple[Any, ...]], None]:
    """Installs the audit hook that tells the judge of them, and returns it."""
    sys.addaudithook(hook := reads.hook(lambda *read: channel.send(Answer(read=Read(*read)))))
    return hook


def refuse(channel: Channel, failure: object) -> None:
    """Answer every request with one failure."""
    serve(channel, Service(None, lambda error: failure))


class Phases:
    """Tells the judge when time should be charged to another budget than a call's. With no channel, nobody listens."""

    def __init__(self, channel: Channel | None = None) -> None:
        self._channel, self._pid = channel, os.getpid()
        self._open: list[str] = []
        self._lock = threading.Lock()

    @contextmanager
    def within(self, phase: str) -> Iterator[None]:
        self._change(self._open.append, phase)
        try:
            yield
        finally:
            self._change(self._open.remove, phase)

    def _change(self, change: Callable[[str], None], phase: str) -> None:
        if os.getpid() != self._pid or self._channel is None:
            return
        with self._lock:
            before = self._open[-1:]
            change(phase)
            if self._open[-1:] != before:
                self._channel.send(Answer(phase=self._open[-1] if self._open else "running"))


def understood(answer: Answer, blobs: Sequence[Blob], request: Request[Any], failure: type) -> Any:
    """The reply or the failure, as its type. Raises Garbled."""
    if answer.failure is not None:
        return restored(failure, answer.failure, blobs)
    return restored(reply_type(type(request)), answer.reply, blobs)  # type: ignore[arg-type]
