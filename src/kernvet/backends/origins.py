"""Where an exception was raised, and by whose code. That and its type say what it means: its words may be anyone's."""

import ast
import dis
import functools
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from types import BuiltinFunctionType, FrameType, TracebackType
from typing import Any

import torch

from kernvet.backends import launches
from kernvet.process import blame

RAISE = dis.opmap["RAISE_VARARGS"]  # what `assert` compiles to as well
STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen ")
TORCHS_ASSERTS = ("_assert", "_check")  # how their names start. They raise on behalf of their caller
MISSES = (KeyError, IndexError, LookupError, StopIteration)  # how Python answers "is it in this table?"

extensions: list[Any] = []  # the modules that have been built in this process


class Owner(Enum):
    USER = auto()
    LIBRARY = auto()  # an installed package other than the frameworks
    EXTENSION = auto()  # native code other than the frameworks'
    FRAMEWORK = auto()  # Python, torch, Triton, numpy, or kernvet


@dataclass(frozen=True)
class Origin:
    owner: Owner
    module: str = ""  # of the innermost frame
    function: str = ""
    stated: bool = False  # by a `raise` or an `assert` in that frame, and not by an operation there

    @property
    def package(self) -> str:
        return blame.package(self.module)


def origin(error: BaseException) -> Origin:
    """Raising an exception again adds frames outside, so this stays what it was."""
    if not (entries := list(_entries(error))):
        return Origin(Owner.FRAMEWORK)
    stated = _is_raise(entries[-1])
    while stated and len(entries) > 1 and _is_torchs_assert(entries[-1].tb_frame):
        entries.pop()
    frame = entries[-1].tb_frame
    in_extension = not stated and _calls_extension(entries[-1])
    module = str(frame.f_globals.get("__name__"))
    return Origin(Owner.EXTENSION if in_extension else owner(frame), module, frame.f_code.co_name, stated)


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """The exception, and then those that it only passes on."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = _passed_on(error)


def frames(error: BaseException) -> list[FrameType]:
    return [entry.tb_frame for entry in _entries(error)]


def owner(frame: FrameType) -> Owner:
    path, package = frame.f_code.co_filename, blame.package(frame.f_globals.get("__name__"))
    if not path.startswith((os.sep, "<")):  # Cython names its source as it lay where it was built
        path = str(frame.f_globals.get("__file__", path))
    if package in sys.stdlib_module_names:  # a user's `select.py` shares only its name
        return Owner.FRAMEWORK if path.startswith(STANDARD_LIBRARY) else Owner.USER
    if package in blame.FRAMEWORKS:
        return Owner.FRAMEWORK if path.startswith("<") or f"/{package}/" in path else Owner.USER
    return Owner.LIBRARY if _is_installed(path) else Owner.USER


def _is_installed(path: str) -> bool:
    """Whether an installer put the file there, in a folder of packages or in one given by `--target`."""
    folders = (folder for folder in map(os.path.abspath, sys.path) if path.startswith(folder + os.sep))
    return "-packages/" in path or any(path[len(folder) + 1 :] in _installed_in(folder) for folder in folders)


@functools.cache
def _installed_in(folder: str) -> frozenset[str]:
    records = (record.read_text(errors="replace") for record in Path(folder).glob("*.dist-info/RECORD"))
    return frozenset(line.partition(",")[0] for record in records for line in record.splitlines())


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def _is_raise(entry: TracebackType) -> bool:
    return entry.tb_lasti >= 0 and entry.tb_frame.f_code.co_code[entry.tb_lasti] == RAISE


def _is_torchs_assert(frame: FrameType) -> bool:
    return frame.f_globals is vars(torch) and frame.f_code.co_name.startswith(TORCHS_ASSERTS)


def _passed_on(error: BaseException) -> BaseException | None:
    """What a handler caught, if it raised this in its place. A lookup that it expects to miss is a test."""
    inner = error.__cause__ or vars(error).get("inner_exception")  # torch.compile wraps without chaining
    if not (entries := list(_entries(error))):
        return inner
    frame, handled = entries[-1].tb_frame, error.__context__
    if inner is None and handled is not None and _is_raise(entries[-1]):
        by_dynamo = str(frame.f_globals.get("__name__")).startswith("torch._dynamo.")  # which raises through helpers
        inner = handled if by_dynamo or frame in frames(handled) else None
    expected = any(isinstance(inner, kind) and kind.__name__ in frame.f_code.co_names for kind in MISSES)
    return inner if isinstance(inner, BaseException) and not expected else None


def _calls_extension(entry: TracebackType) -> bool:
    """Native code leaves no frame, so the call that it failed in tells whose it is."""
    frame = entry.tb_frame
    if frame.f_code in launches.OP_CALLS:
        return bool(launches.native_op(frame.f_locals["self"]))
    if owner(frame) is Owner.FRAMEWORK or (callee := _callee(entry)) is None:
        return False
    try:
        function = _looked_up(callee, frame)
    except Exception:  # as in `build().forward(x)`, which must not be run again
        return isinstance(callee, ast.Attribute) and any(hasattr(module, callee.attr) for module in extensions)
    while isinstance(function, functools.partial):
        function = function.func
    return _is_foreign(function)


def _callee(entry: TracebackType) -> ast.expr | None:
    code = entry.tb_frame.f_code
    _, line, _, column = list(code.co_positions())[entry.tb_lasti // 2]
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
    except (SyntaxError, ValueError):
        return None
    calls = (node for node in nodes if isinstance(node, ast.Call))
    return next((call.func for call in calls if (call.end_lineno, call.end_col_offset) == (line, column)), None)


def _looked_up(node: ast.expr, frame: FrameType) -> Any:
    match node:
        case ast.Name(name):
            return {**frame.f_globals, **frame.f_locals}[name]
        case ast.Attribute(holder, name):
            return getattr(_looked_up(holder, frame), name)
        case ast.Subscript(holder, key):
            return _looked_up(holder, frame)[_looked_up(key, frame)]
    return ast.literal_eval(node)


def _is_foreign(function: Any) -> bool:
    function = getattr(function, "__func__", function)  # the method of a bound class
    module = getattr(function, "__module__", None)
    module = getattr(module, "__name__", module)
    return isinstance(function, BuiltinFunctionType) and isinstance(module, str) and not blame.is_framework(module)
