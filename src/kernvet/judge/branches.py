"""Whether an error arose on a branch of the candidate's that other sizes might not take."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from kernvet.problems import text

# Tests that come out the same at every size.
SIZE_FREE = re.compile(
    r"[\w.]+\.(is_cuda|training|requires_grad|is_contiguous\(\)|is_available\(\))"
    r"|[\w.]+ is (not )?None|[\w.]+\.numel\(\) == 0|isinstance\([^()]*\)"
    r"|[\w.]+\.(dtype|device|type|ndim|dim\(\)) (==|!=|in|not in) .*"
)


def on_a_branch(candidate: str, told: str) -> bool:
    """`told` names lines of the candidate, as a traceback or a compiler does."""
    place = re.compile(re.escape(Path(candidate).name) + r'(?:", line |:)(\d+)')
    lines = {int(line) for line in place.findall(told)}
    try:
        return any(first <= line <= last for first, last in _spans(text.parse(candidate)) for line in lines)
    except (text.Unreadable, SyntaxError, RecursionError):
        return False


def _spans(tree: ast.AST) -> Iterator[tuple[int, int]]:
    """The lines of each choice, of each function that a choice or a table names, and those that a return can skip."""
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    compiled = {node for function in functions for node in _compiled_whole(function)}
    choices = {node for node in ast.walk(tree) if _is_choice(node)} - compiled
    tables = {node for node in ast.walk(tree) if isinstance(node, ast.Dict)}
    named = {getattr(part, "id", None) or getattr(part, "attr", None) for n in choices | tables for part in ast.walk(n)}
    yield from map(_span, choices)
    for function in functions:
        first, last = _span(function)
        if function.name in named:
            yield first, last
        leaving = (node for node in _own(function) if node in choices)
        yield from ((_span(node)[1], last) for node in leaving if any(isinstance(n, ast.Return) for n in _own(node)))


def _compiled_whole(function: ast.FunctionDef) -> Iterator[ast.AST]:
    """A Triton kernel's tests of run-time values: both sides of those are compiled at every size."""
    if any(ast.unparse(decorator).partition("(")[0] in ("triton.jit", "jit") for decorator in function.decorator_list):
        values = {arg.arg for arg in function.args.args if "constexpr" not in ast.unparse(arg)}
        targets = (target for node in _own(function) if isinstance(node, ast.Assign) for target in node.targets)
        values |= {name for target in targets for name in _names(target)}
        tests = (node for node in _own(function) if isinstance(node, ast.If | ast.IfExp | ast.While))
        yield from (node for node in tests if values & _names(node.test))


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _span(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "end_lineno", 0)


def _is_choice(node: ast.AST) -> bool:
    if isinstance(node, ast.If | ast.IfExp | ast.While):
        return not _is_size_free(node.test)
    return isinstance(node, ast.Match | ast.ExceptHandler)


def _is_size_free(test: ast.expr) -> bool:
    if isinstance(test, ast.BoolOp):
        return all(map(_is_size_free, test.values))
    if isinstance(test, ast.UnaryOp):
        return _is_size_free(test.operand)
    return bool(SIZE_FREE.fullmatch(ast.unparse(test)))


def _own(node: ast.AST) -> Iterator[ast.AST]:
    """What lies within it, but not in a nested function, such as a grid's."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef):
            yield child
            yield from _own(child)
