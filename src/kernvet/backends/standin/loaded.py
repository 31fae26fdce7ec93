"""Gives functions that are imported already the code that `rewriter` would have given them, for a while."""

import ast
import functools
import linecache
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from kernvet.backends.standin import hooks, rewriter
from kernvet.backends.standin.devices import runs_users_code, setting
from kernvet.backends.standin.rewriter import DEVICE_WORDS, HOOKS

MOST_REACHED = 4096  # functions, classes and objects, nearest first: from a library, all of it can be reached
Place = tuple[str, int, int]  # a function's name, its line, and how many such come before it


@contextmanager
def rewritten(called: Iterable[Any]) -> Iterator[None]:
    functions = [f for f in _reached(called) if runs_users_code(f.__globals__) and HOOKS not in f.__globals__]
    with ExitStack() as undo:
        for function in functions:
            if (code := _code_for(function)) is not None:
                undo.callback(setattr, function, "__code__", function.__code__)
                undo.callback(function.__globals__.pop, HOOKS, None)
                function.__code__, function.__globals__[HOOKS] = code, hooks
        yield


def _reached(called: Iterable[Any]) -> Iterator[FunctionType]:
    found = list(called)
    seen = set(map(id, found))
    for value in found:
        if type(value) is FunctionType:
            yield value
        for part in _parts(value):
            if id(part) not in seen and len(found) < MOST_REACHED and _may_hold_code(part):
                seen.add(id(part))
                found.append(part)


def _may_hold_code(value: Any) -> bool:
    return callable(value) or issubclass(type(value), dict | list | tuple | classmethod | property)


def _parts(value: Any) -> Iterator[Any]:
    """Nothing of the user's is run to find them."""
    kind = type(value)
    if kind is FunctionType:
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not bound yet
                yield cell.cell_contents
        yield from _named(value) if runs_users_code(value.__globals__) else ()
    elif kind is MethodType:
        yield from (value.__func__, value.__self__)
    elif issubclass(kind, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif issubclass(kind, staticmethod | classmethod | property):
        yield value.fget if issubclass(kind, property) else value.__func__
    elif issubclass(kind, type):
        owners = (base for base in value.__mro__ if not str(base.__module__).startswith(("torch.", "builtins")))
        yield from (member for base in owners for member in list(vars(base).values()))
    elif issubclass(kind, dict | list | tuple):
        yield from list(dict.values(value)) if issubclass(kind, dict) else value
    elif issubclass(kind, nn.Module) or not kind.__module__.startswith(("triton.", "torch._ops")):
        yield kind
        with suppress(AttributeError):
            yield from list(object.__getattribute__(value, "__dict__").values())


def _named(function: FunctionType) -> Iterator[Any]:
    """Its globals, and those of the modules that it names."""
    names = {name for code in _nested(function.__code__) for name in code.co_names}
    scopes = [function.__globals__]
    for scope in scopes:
        for value in (scope[name] for name in sorted(names & scope.keys())):
            if not issubclass(type(value), ModuleType):
                yield value
            elif runs_users_code(inner := vars(value)) and all(inner is not other for other in scopes):
                scopes.append(inner)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _nested(constant) if isinstance(constant, CodeType) else ()


def _code_for(function: FunctionType) -> CodeType | None:
    """None if it needs no change, or its file is not what it was compiled from."""
    own = function.__code__
    source = "".join(linecache.getlines(own.co_filename, function.__globals__))
    changed, has_kernels = _changed(own.co_filename, source)
    setting.kernels_seen |= has_kernels
    found = changed.get((own.co_qualname, own.co_firstlineno), [])
    # pytest has rewritten the assertions of a test's file, and no two functions but lambdas share a name and a line.
    by_pytest = "@pytest_ar" in function.__globals__ and own.co_name != "<lambda>"
    return next((new for old, new in found if (by_pytest or old == own) and new.co_freevars == own.co_freevars), None)


@functools.lru_cache(maxsize=256)
def _changed(path: str, source: str) -> tuple[dict[tuple[str, int], list[tuple[CodeType, CodeType]]], bool]:
    """The functions that rewriting changes, before and after; and whether the file imports a kernel language."""
    changed: dict[tuple[str, int], list[tuple[CodeType, CodeType]]] = {}
    with suppress(SyntaxError, ValueError):
        if DEVICE_WORDS.search(source.encode()):
            tree = ast.parse(source, path)
            has_kernels, before = rewriter.imports_kernel_language(rewriter.telling(tree)), _by_place(tree, path)
            for place, new in _by_place(rewriter.rewrite(tree), path).items():
                if before.get(place, new) != new:
                    changed.setdefault(place[:2], []).append((before[place], new))
            return changed, has_kernels
    return changed, False


def _by_place(tree: ast.Module, path: str) -> dict[Place, CodeType]:
    found, counts = {}, Counter[tuple[str, int]]()
    for code in _nested(compile(tree, path, "exec", dont_inherit=True)):
        found[code.co_qualname, code.co_firstlineno, counts[code.co_qualname, code.co_firstlineno]] = code
        counts[code.co_qualname, code.co_firstlineno] += 1
    return found
