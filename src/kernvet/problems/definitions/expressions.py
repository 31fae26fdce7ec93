"""Computed axes and constraints. Their syntax tree is walked, so that no text in a JSON file runs in the judge."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs, "len": len}
METHODS = {"item", "sum", "min", "max", "all", "any", "numel", "size", "dim"}  # of an input
MOST_BITS = 256  # of a power: no size comes near, and 9 ** 9 ** 9 would never end
MOST_NODES = 256  # which also bounds the depth
KEPT_TREES = 256


class Unknown(Exception):
    """The text is not an expression of the kind that is understood here."""


def names_in(text: str) -> set[str]:
    """Also of a text that is not understood."""
    return set(re.findall(r"[^\W\d]\w*", text))


def is_understood(text: str, names: set[str]) -> bool:
    try:
        return all(node.id in names | FUNCTIONS.keys() for node in ast.walk(_tree(text)) if isinstance(node, ast.Name))
    except Unknown:
        return False


def evaluate(text: str, values: Mapping[str, Any]) -> Any:
    """Raises Unknown, or whatever the arithmetic raises."""
    return _value(_tree(text), values)


@lru_cache(maxsize=KEPT_TREES)
def _tree(text: str) -> ast.expr:
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise Unknown from None
    nodes = list(ast.walk(tree))
    if len(nodes) > MOST_NODES or not all(map(_is_allowed, nodes)):
        raise Unknown
    return tree


def _is_allowed(node: ast.AST) -> bool:
    match node:
        case ast.Constant(value):
            return isinstance(value, int | float)
        case ast.Attribute(_, name):
            return name == "shape" or name in METHODS
        case ast.Call(ast.Name(name)):
            return name in FUNCTIONS
    plain = ast.Name | ast.Load | ast.BinOp | ast.UnaryOp | ast.Compare | ast.BoolOp | ast.boolop | ast.Subscript
    return isinstance(node, plain | ast.Call) or type(node) in OPERATORS


def _value(node: ast.expr, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in values:
            return values[name]
        case ast.UnaryOp(op, operand):
            return OPERATORS[type(op)](_value(operand, values))
        case ast.BinOp(left, op, right):
            return _arithmetic(op, _value(left, values), _value(right, values))
        case ast.BoolOp(op, parts):
            return (all if isinstance(op, ast.And) else any)(_value(part, values) for part in parts)
        case ast.Compare(first, ops, others):
            sides = [_value(side, values) for side in (first, *others)]
            steps = [OPERATORS[type(op)](*sides[at : at + 2]) for at, op in enumerate(ops)]
            return steps[0] if len(steps) == 1 else all(steps)
        case ast.Subscript(whole, index):
            return _value(whole, values)[_value(index, values)]
        case ast.Attribute(owner, name):
            return getattr(_value(owner, values), name)
        case ast.Call(called, args):
            function = FUNCTIONS[called.id] if isinstance(called, ast.Name) else _value(called, values)
            return function(*(_value(arg, values) for arg in args))
    raise Unknown


def _arithmetic(op: ast.operator, left: Any, right: Any) -> Any:
    whole = isinstance(left, int) and isinstance(right, int)
    if whole and isinstance(op, ast.Pow) and (left.bit_length() - 1) * right > MOST_BITS:
        raise OverflowError("the power is too large")
    return OPERATORS[type(op)](left, right)
