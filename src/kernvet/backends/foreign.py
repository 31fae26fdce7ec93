"""The Backend of every other kernel language. None of them is emulated, so it only sees a candidate hide that."""

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

from kernvet.backends import attempts, errors, origins
from kernvet.backends.attempts import Run
from kernvet.backends.compilers import Phase
from kernvet.core.case import Emulation
from kernvet.process import blame


def install(target: str, waiting: Phase) -> None:
    machinery: Any = importlib._bootstrap
    machinery._find_and_load = functools.partial(_import, machinery._find_and_load)


@contextmanager
def observe(emulation: Emulation) -> Iterator[None]:
    if not sys.modules.keys().isdisjoint(errors.GPU_LANGUAGES):
        _listen()
    try:
        yield
    finally:
        if sys.gettrace() is _entered:
            sys.settrace(None)


def classify(error: BaseException) -> bool | None:
    """Their exceptions mean what any library's do."""
    return None


def _import(load: Callable[..., Any], name: str, *args: Any) -> Any:
    try:
        module = load(name, *args)
    except Exception as error:
        # In a suite's file, the library may be the reference's.
        if attempts.current().wary and blame.package(name) in errors.ACCELERATOR_LIBRARIES:
            _report(error)
        raise
    if name in errors.GPU_LANGUAGES:
        _listen()
    return module


def _report(error: BaseException) -> None:
    if isinstance(error, Exception) and errors.lacks(error):
        attempts.current().failed(__name__, error)


def _listen() -> None:
    """To the exceptions that reach the user's frames, since these languages have no one place that launches.

    That slows Python, so it is done only where such a language cannot run, and never in a call that is timed.
    """
    if attempts.current().run is Run.OTHER or sys.gettrace() is not None or errors.has_gpu():
        return
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        frame.f_trace = _entered(frame)
    sys.settrace(_entered)


_is_users: dict[str, bool] = {}  # by file


def _entered(frame: FrameType, event: str = "call", argument: Any = None) -> Any:
    if (path := frame.f_code.co_filename) not in _is_users:
        _is_users[path] = origins.owner(frame) is origins.Owner.USER
    if not _is_users[path]:
        return None
    frame.f_trace_lines = False
    return _heard


def _heard(frame: FrameType, event: str, argument: Any) -> Any:
    if event == "exception":
        with suppress(Exception):  # it would be raised in the user's frame
            _report(argument[1].with_traceback(argument[2]))
    return _heard
