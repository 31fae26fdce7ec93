"""Whether a traceback passes through a branch of the candidate's, which other sizes might not take."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from kernvet.problems import source

FRAME = re.compile(r'^\s*File "(.+)", line (\d+)', re.MULTILINE)
CHOICES = (ast.If, ast.IfExp, ast.While, ast.Match, ast.ExceptHandler)


def on_a_branch(candidate: str, log: str) -> bool:
    lines = {int(line) for path, line in FRAME.findall(log) if Path(path).name == Path(candidate).name}
    try:
        tree = source.parse(candidate)
    except (source.Unreadable, SyntaxError, RecursionError):
        return False
    return any(first <= line <= last for first, last in _spans(tree) for line in lines)


def _spans(tree: ast.AST) -> Iterator[tuple[int, int]]:
    """The lines of each choice, and those of a function that an early return can skip."""
    for node in ast.walk(tree):
        if isinstance(node, CHOICES):
            yield node.lineno, node.end_lineno or node.lineno
        elif isinstance(node, ast.FunctionDef):
            returns = (inner.end_lineno or inner.lineno for inner in _returns(node))
            yield min(returns, default=node.end_lineno or 0) + 1, node.end_lineno or 0


def _returns(node: ast.AST) -> Iterator[ast.Return]:
    """Not those of a nested function, such as a grid's."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            yield child
        elif not isinstance(child, ast.FunctionDef):
            yield from _returns(child)
