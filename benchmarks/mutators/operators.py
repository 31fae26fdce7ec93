"""Operators and functions that are dropped, or swapped for a look-alike."""

import ast
import re
from ast import unparse as text

from mutators.edits import Edits, changed, renamed
from mutators.sites import Site, called, literal, operand

OPPOSITES = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq}
ARITHMETIC = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
LOOKALIKES = {
    "exp": "exp2", "exp2": "exp", "log": "log2", "log2": "log", "sqrt": "rsqrt", "rsqrt": "sqrt", "sin": "cos",
    "cos": "sin", "maximum": "minimum", "amax": "amin", "max": "min", "mean": "sum", "round": "trunc", "silu": "gelu",
    "relu": "leaky_relu", "softplus": "relu", "erfc": "erf", "tril": "triu", "cumprod": "cumsum",
    "logaddexp": "maximum", "atomic_add": "store", "avg_pool2d": "max_pool2d",
}  # fmt: skip


def operators(site: Site) -> Edits:
    node, name, function = site.node, called(site.node), site.function
    if site.shapes_a_tensor:
        return
    match node:
        case ast.BinOp(left, op, right) if type(op) in ARITHMETIC and not function.integer(node):
            other = ARITHMETIC[type(op)]
            yield f"{type(op).__name__}-to-{other.__name__}".lower(), changed(node, op=other())
            if not literal(left) and not function.integer(left):
                yield "drop-term" if isinstance(op, ast.Add | ast.Sub) else "drop-factor", text(left)
            if isinstance(op, ast.Add) and not literal(right) and not re.search("eps|bias", text(right)):
                yield "drop-first-term", text(right)
        case ast.AugAssign(target, op, value) if not function.integer(target):
            yield "assign-not-update", f"{text(target)} = {text(value)}"
            yield "opposite-update", changed(node, op=ARITHMETIC[type(op)]())
        case ast.Compare(ops=[op]) if type(op) in OPPOSITES and not _is_a_limit(site):
            yield "opposite-comparison", changed(node, ops=[OPPOSITES[type(op)]()])
        case ast.UnaryOp(ast.USub(), value) if not literal(value) and not function.integer(value):
            yield "drop-minus", text(value)
        case ast.Assign([ast.Name()], ast.Name()) if isinstance(site.parent, ast.For):
            yield "drop-carry", "pass"
        case ast.Call(ast.Attribute()) if name in LOOKALIKES:
            yield f"{name}-to-{LOOKALIKES[name]}", renamed(node, LOOKALIKES[name])
    if name in ("abs", "relu", "clone", "normalize", "square", "flip"):
        assert isinstance(node, ast.Call)
        yield f"drop-{name}", text(operand(node))


def _is_a_limit(site: Site) -> bool:
    assert isinstance(site.node, ast.Compare)
    return isinstance(site.node.ops[0], ast.Lt) and site.function.integer(site.node.left)
