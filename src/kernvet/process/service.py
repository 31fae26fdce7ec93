"""The child's side of a channel: obeys verbs, and says which phase it is in."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kernvet.process.channel import Blob, Channel, Message

Reply = Message | tuple[Message, Blob]
Role = tuple[object, Callable[[BaseException], Message]]  # what obeys the verbs, and what describes its errors


def serve(channel: Channel, role: object, on_error: Callable[[BaseException], Message]) -> None:
    """Call the method that each request names, until the judge hangs up."""
    pid = os.getpid()
    while True:
        try:
            request, blobs = channel.receive()
        except EOFError:
            return
        try:
            reply = getattr(role, request.pop("verb"))(*blobs, **request)
        except BaseException as error:
            reply = {"failure": on_error(error)}
        if os.getpid() != pid:
            os._exit(0)  # the user's code forked, and both halves came back
        channel.send(*reply) if isinstance(reply, tuple) else channel.send(reply)
        del reply, blobs


def refuse(channel: Channel, failure: Message) -> None:
    """Answer every request with one failure."""
    serve(channel, None, lambda error: failure)


class Phases:
    """Tells the judge when time should be charged to another budget than a call's."""

    def __init__(self, channel: Channel) -> None:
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
        if os.getpid() != self._pid:
            return
        with self._lock:
            before = self._open[-1:]
            change(phase)
            if self._open[-1:] != before:
                self._channel.send({"phase": self._open[-1] if self._open else "running"})
