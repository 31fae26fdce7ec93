"""Runs a suite file as a module, the same way in every role."""

import ast
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

from kernvet.problems import source
from kernvet.problems.suitefiles.declaration import Suite
from kernvet.results import BadInput

MODULE = "kernvet_suite"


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


def held_by(value: Any) -> Iterator[Suite]:
    """The suites that a module-level name stands for. By type, since `isinstance` would wake a lazy proxy."""
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else (value,)
    return (item for item in items if issubclass(type(item), Suite))


def suites_in(names: Mapping[str, Any], path: str) -> dict[str, Suite]:
    found: dict[str, Suite] = {}
    for suite in (suite for value in list(names.values()) for suite in held_by(value)):
        if found.setdefault(suite.name, suite) is not suite:
            raise BadInput(f"{path} has two suites named {suite.name}. Rename one.")
    return found
