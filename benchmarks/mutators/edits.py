"""What the mutators share. Each yields (operator, the source that replaces the site's node)."""

import ast
import copy
from ast import unparse as text
from collections.abc import Iterator
from typing import Any

from mutators.sites import Site, called

Edits = Iterator[tuple[str, str]]


def changed(node: ast.AST, **fields: Any) -> str:
    twin = copy.copy(node)
    vars(twin).update(fields)
    return text(twin)


def renamed(call: ast.Call, name: str) -> str:
    assert isinstance(call.func, ast.Attribute)
    return changed(call, func=ast.Attribute(call.func.value, name))


def with_arguments(call: ast.Call, *arguments: str) -> str:
    return changed(call, args=[ast.parse(argument, mode="eval").body for argument in arguments])


def minus_infinity(node: ast.AST) -> bool:
    return isinstance(node, ast.expr) and text(node) in ("-float('inf')", "float('-inf')", "-math.inf")


def is_read(site: Site) -> bool:
    """Zeros that a kernel merely overwrites could be anything."""
    function = site.function
    return function.jit or function.backend == "torch" or called(site.node) == "zeros"
