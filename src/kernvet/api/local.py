"""Stands in for a fork server and its children, in the caller's own process. It contains no crash and no hang."""

import importlib
import json
from collections.abc import Mapping
from typing import Any

from kernvet.backends.devices import open_device
from kernvet.core import aborts
from kernvet.problems.source import Opener
from kernvet.process.channel import Blob, Message
from kernvet.process.service import Phases
from kernvet.tensors import flags


class _Unheard:
    """Nobody watches a clock here."""

    def send(self, message: Message) -> None:
        pass


class LocalChild:
    """Keeps its own backend flags, as a process does: a kernel that turns TF32 on must not do so for the reference."""

    def __init__(self, module: str, device: str, first_flags: flags.Values, opener: Opener) -> None:
        unheard: Any = _Unheard()
        self._role, self._describe = importlib.import_module(module).role(open_device(device), Phases(unheard), opener)
        self._flags, self.running = first_flags, True

    def ask(self, request: Message, *blobs: Blob, budgets: Mapping[str, float]) -> tuple[Message, list[Blob]]:
        fields, outside = _as_sent(request), flags.read()
        flags.write(self._flags)
        try:
            reply = getattr(self._role, fields.pop("verb"))(*blobs, **fields)
        except (Exception, SystemExit, aborts.Abort) as error:  # not Ctrl-C, nor a test runner's skip or timeout
            reply = {"failure": self._describe(error)}
        finally:
            self._flags = flags.read()
            flags.write(outside)
            aborts.Abort.recent.clear()
        message, *parts = reply if isinstance(reply, tuple) else (reply,)
        return _as_sent(message), parts

    def pause(self) -> None:
        pass

    def resume(self) -> None:
        pass

    def close(self) -> None:
        self._role = self._describe = None
        self.running = False


def _as_sent(message: Message) -> Message:
    return json.loads(json.dumps(message))


class LocalServer:
    """The children of a module in `first_flags` start with those; any other, with the ones that hold when it starts.

    Each opens its problem with `opener`.
    """

    reads_files = False

    def __init__(self, device: str, first_flags: Mapping[str, flags.Values], opener: Opener) -> None:
        self._opener = opener
        self.device, self._first_flags, self._children = device, first_flags, list[LocalChild]()

    def start(self) -> None:
        pass

    def child(self, entry: str, memory_limit: int) -> LocalChild:
        module = entry.partition(":")[0]
        self._children.append(
            LocalChild(module, self.device, self._first_flags.get(module) or flags.read(), self._opener)
        )
        return self._children[-1]

    def close(self) -> None:
        while self._children:
            self._children.pop().close()
