"""Stands in for a fork server and its children, in the caller's own process. It contains no crash and no hang."""

import importlib
import json
from collections.abc import Mapping
from functools import partial
from types import ModuleType

from kernvet.backends.devices import open_device
from kernvet.core import aborts
from kernvet.core.codec import Blob, Data, encode, restored
from kernvet.core.protocol import Reply, Request
from kernvet.core.result import Read
from kernvet.problems.source import Opener
from kernvet.process.child import Failure
from kernvet.process.service import Answer, Phases, Service, asked, understood
from kernvet.tensors import state


class LocalChild:
    """Keeps its own backend flags, as a process does: a kernel that turns TF32 on must not do so for the reference."""

    def __init__(self, module: str, device: str, first_flags: state.Values, opener: Opener) -> None:
        self._service: Service | None = _service(importlib.import_module(module), device, opener)
        self._flags = first_flags
        self.reads: list[Read] = []  # not watched: an audit hook would stay in the caller's process

    @property
    def running(self) -> bool:
        return self._service is not None

    def ask(self, request: Request[Reply], failure: type[Failure], budgets: Mapping[str, float]) -> Reply | Failure:
        """Both ways as JSON, so that the roles share nothing that they would not share as processes."""
        assert self._service is not None
        question, outside = _as_sent(asked(request)), state.read_flags()
        state.write_flags(self._flags)
        try:
            answer = Answer(reply=self._service.reply(*question))
        except (Exception, SystemExit, aborts.Abort) as error:  # not Ctrl-C, nor a test runner's skip or timeout
            answer = Answer(failure=self._service.describe(error))
        finally:
            self._flags = state.read_flags()
            state.write_flags(outside)
            aborts.Abort.recent.clear()
        return understood(*_as_sent(answer), request, failure)

    def pause(self) -> None:
        pass

    def resume(self) -> None:
        pass

    def close(self) -> None:
        self._service = None


def _service(role: ModuleType, device: str, opener: Opener) -> Service:
    try:
        opened = open_device(device)
    except RuntimeError as error:
        return Service(None, partial(lambda failure, _: failure, role.unusable(device, error)))
    return role.service(opened, Phases(), opener)


def _as_sent(message: Data) -> tuple[Data, list[Blob]]:
    text, blobs = encode(message)
    return restored(type(message), json.loads(text)), blobs


class LocalServer:
    """The children of a module in `first_flags` start with those; any other, with the ones that hold when it starts.

    Each opens its problem with `opener`.
    """

    def __init__(self, device: str, first_flags: Mapping[str, state.Values], opener: Opener) -> None:
        self._opener = opener
        self.device, self._first_flags, self._children = device, first_flags, list[LocalChild]()

    def start(self) -> None:
        pass

    def warm(self, module: str) -> None:
        pass

    def child(self, entry: str, memory_limit: int) -> LocalChild:
        module = entry.partition(":")[0]
        self._children.append(
            LocalChild(module, self.device, self._first_flags.get(module) or state.read_flags(), self._opener)
        )
        return self._children[-1]

    def close(self) -> None:
        while self._children:
            self._children.pop().close()
