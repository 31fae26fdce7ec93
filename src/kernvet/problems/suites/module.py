"""Runs a suite file as a module, the same way in every role."""

import ast
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.machinery import PathFinder
from itertools import takewhile
from types import CodeType, ModuleType
from typing import Any

from kernvet.core.result import BadInput
from kernvet.problems import text
from kernvet.problems.suites.declaration import BUILT, Suite
from kernvet.process.blame import FRAMEWORKS
from kernvet.process.servers import Stock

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
    return compile(rewrite(text.parse(path)), os.path.abspath(path), "exec", dont_inherit=True)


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


# The imports that a suite file starts with. Those of a large library take many times as long as a case.


def stock_of(path: str, imports: Sequence[str]) -> Stock | None:
    """None unless they lead to a package, since a lone module is not worth a server."""
    folders = [place(path)[0], *imports]
    if not _reaches_a_package(path, folders, set()):
        return None
    return Stock("\n".join(map(ast.unparse, _leading_imports(path))), tuple(folders))


def _reaches_a_package(path: str, folders: list[str], seen: set[str]) -> bool:
    names = {module.partition(".")[0] for line in _leading_imports(path) for module in _modules(line)}
    names -= FRAMEWORKS | seen
    seen |= names
    origins = [getattr(PathFinder.find_spec(name, folders), "origin", None) or "" for name in names]
    lone = [origin for origin in origins if origin.endswith(".py") and not origin.endswith("__init__.py")]
    return len(lone) < len(origins) or any(_reaches_a_package(origin, folders, seen) for origin in lone)


def _leading_imports(path: str) -> list[ast.stmt]:
    """Any other statement may set what a later import reads."""
    try:
        tree = text.parse(path)
    except (text.Unreadable, SyntaxError):  # whoever runs the file says so
        return []
    return list(takewhile(_modules, tree.body[ast.get_docstring(tree) is not None :]))


def _modules(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Import(names):
            return [alias.name for alias in names]
        case ast.ImportFrom(str(module), level=0):
            return [module]
    return []
