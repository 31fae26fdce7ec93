"""Finds a given size among a candidate's literals: it may be written for that size, and rightly fail at others."""

import ast
import re
from collections.abc import Iterator, Mapping

from kernvet.problems import text as source

TUNING = re.compile(r"block|tile|warps|stages|threads|^B[MNK]$", re.IGNORECASE)  # these only happen to be equal
C_TUNING = re.compile(r"(block|tile|warps|stages|threads)\w*[\s=({]+\d+", re.IGNORECASE)  # where it is given its value
C_NUMBER = re.compile(r"\b(\d{1,18})[ul]{0,3}\b", re.IGNORECASE)
LONGEST_SHIFT = 64  # no size has more bits
UNCALLED = re.compile(r"get_(init_)?inputs|_?test.*|main")


def specialisation(path: str, given: Mapping[str, int]) -> str:
    """Where the file spells one of these sizes, if it does. Its own copy of the constant is cut with the problem's."""
    names = {size: name for name, size in given.items()}
    try:
        statements = [node for node in source.parse(path).body if not _is_copy(node, given)]
        found = [(line, number) for node in statements for line, number in _numbers(node) if number in names]
    except (source.Unreadable, SyntaxError, RecursionError):
        return ""
    told = (f"line {line} has {number}, the given {names[number]}" for line, number in sorted(found))
    return next((f"{where}, so the candidate may be written for that size alone" for where in told), "")


def _is_copy(node: ast.stmt, given: Mapping[str, int]) -> bool:
    return any(name in given for name in _targets(node))


def _targets(node: ast.AST) -> list[str]:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    return [name.id for target in targets for name in ast.walk(target) if isinstance(name, ast.Name)]


def _numbers(node: ast.AST) -> Iterator[tuple[int, int]]:
    """Each with its line."""
    if isinstance(node, ast.expr) and (number := _value(node)) is not None:
        yield node.lineno, number
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and ";" in node.value:  # C++
        for line, text in enumerate(node.value.split("\n"), node.lineno):
            yield from ((line, int(digits)) for digits in C_NUMBER.findall(C_TUNING.sub("", text)))
    elif not _says_nothing(node):
        for child in ast.iter_child_nodes(node):
            yield from _numbers(child)


def _value(node: ast.expr) -> int | None:
    """Of a whole number, as sizes are spelled: `4096`, `4096.0`, `2**12`, `1 << 12` or `4 * 1024`."""
    match node:
        case ast.Constant(int(number) | float(number)) if number % 1 == 0 and number < 2**LONGEST_SHIFT:
            return int(number)
        case ast.BinOp(left, op, ast.Constant() as right) if (first := _value(left)) and (second := _value(right)):
            if isinstance(op, ast.Mult):
                return first * second
            if isinstance(op, ast.Pow | ast.LShift) and second < LONGEST_SHIFT and first < 2**LONGEST_SHIFT:
                return int(first**second) if isinstance(op, ast.Pow) else first << second
    return None


def _says_nothing(node: ast.AST) -> bool:
    """An assertion would have refused the reduced size, and a docstring does nothing."""
    if isinstance(node, ast.FunctionDef):
        return bool(UNCALLED.fullmatch(node.name))
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Attribute) and node.func.attr == "Config"
    names = [node.arg or ""] if isinstance(node, ast.keyword) else _targets(node)
    is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_text or isinstance(node, ast.Assert) or any(map(TUNING.search, names))
