"""The imports that a suite file starts with. Those of a large library take many times as long as a case."""

import ast
from collections.abc import Sequence
from importlib.machinery import PathFinder
from itertools import takewhile

from kernvet.problems import source
from kernvet.problems.suitefiles import importing
from kernvet.runtime.blame import FRAMEWORKS
from kernvet.runtime.stock import Stock


def stock_of(path: str, imports: Sequence[str]) -> Stock | None:
    """None unless they lead to a package, since a lone module is not worth a server."""
    folders = [importing.place(path)[0], *imports]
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
        tree = source.parse(path)
    except (source.Unreadable, SyntaxError):  # whoever runs the file says so
        return []
    return list(takewhile(_modules, tree.body[ast.get_docstring(tree) is not None :]))


def _modules(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Import(names):
            return [alias.name for alias in names]
        case ast.ImportFrom(str(module), level=0):
            return [module]
    return []
