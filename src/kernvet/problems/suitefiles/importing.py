"""Runs a suite file as a module, the same way in every role."""

import ast
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

from kernvet.problems import source
from kernvet.problems.suitefiles.declaration import BUILT, Suite
from kernvet.results import BadInput

MODULE = "kernvet_suite"
DEEPEST = 3  # levels of lists, tuples and dicts that are searched


def place(path: str) -> tuple[str, str]:
    """The folder to import a file from, and its dotted name there: as pytest, above its outermost package."""
    folder, name = os.path.split(os.path.splitext(os.path.abspath(path))[0])
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder).isidentifier():
        folder, package = os.path.split(folder)
        name = f"{package}.{name}"
    return folder, name


def compiled(path: str, rewrite: Callable[[ast.Module], ast.Module] = lambda tree: tree) -> CodeType:
    return compile(rewrite(source.parse(path)), os.path.abspath(path), "exec", dont_inherit=True)


def execute(code: CodeType) -> ModuleType:
    folder, name = place(code.co_filename)
    module = sys.modules[MODULE] = ModuleType(MODULE)
    module.__file__, module.__package__ = code.co_filename, name.rpartition(".")[0]
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    kept, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # leave the user's folders as they are
    try:
        exec(code, vars(module))
    finally:
        sys.dont_write_bytecode = kept
    return module


def held_by(value: Any, depth: int = DEEPEST) -> Iterator[Suite]:
    """The suites that a module-level name stands for. By type, since `isinstance` would wake a lazy proxy."""
    if issubclass(kind := type(value), Suite):
        yield value
    elif depth and issubclass(kind, dict | list | tuple):
        for item in list(value.values() if issubclass(kind, dict) else value):
            yield from held_by(item, depth - 1)


def suites_in(names: Mapping[str, Any], path: str) -> dict[str, Suite]:
    found: dict[str, Suite] = {}
    for suite in (suite for value in list(names.values()) for suite in held_by(value)):
        if found.setdefault(suite.name, suite) is not suite:
            raise BadInput(f"{path} has two suites named {suite.name}. Rename one.")
    if lost := [name for name in names.get(BUILT, ()) if name not in found]:
        raise BadInput(f"{path} builds the suite {lost[0]}, which would never run: no top-level name or list holds it.")
    return found
