"""Masks, padding and clamps that are dropped or changed."""

import ast
from ast import unparse as text

from mutators.edits import Edits, changed, minus_infinity, with_arguments
from mutators.sites import Site, called, calls, literal, names, operand


def masks(site: Site) -> Edits:
    node, name = site.node, called(site.node)
    match node:
        case ast.Call(keywords=keywords) if any(keyword.arg == "mask" for keyword in keywords):
            yield f"unmasked-{name}", changed(node, keywords=[k for k in keywords if k.arg not in ("mask", "other")])
        case ast.BinOp(left, ast.BitAnd(), right):
            yield "drop-left-conjunct", text(right)
            yield "drop-right-conjunct", text(left)
            yield "and-to-or", changed(node, op=ast.BitOr())
        case ast.keyword("other" | "value", fill) if node.arg == "value" or _padding_is_reduced(site):
            yield "other-padding", f"{node.arg}={0.0 if minus_infinity(fill) else 1.0}"
        case ast.keyword("is_causal"):
            yield "not-causal", "is_causal=False"
        case ast.Call(args=[condition, yes, no]) if name == "where" and literal(yes) != literal(no):
            kept, fill = (no, yes) if literal(yes) else (yes, no)
            yield "drop-where", text(kept)
            other = "-10000.0" if minus_infinity(fill) else "0" if text(fill) == "1" else f"{text(fill)} + 1"
            yield "other-fill", with_arguments(node, *(other if a is fill else text(a) for a in (condition, yes, no)))
        case ast.Call(args=diagonal) if name == "tril":
            yield "drop-triangle", text(operand(node))
            yield "triangle-wider", with_arguments(node, *([] if diagonal else ["1"]))
            yield "triangle-narrower", with_arguments(node, "-2" if diagonal else "-1")
        case ast.Call() if name == "clamp":
            yield "drop-clamp", text(operand(node))


def _padding_is_reduced(site: Site) -> bool:
    """Elsewhere a padded lane is never stored, or meets a zero in a dot product."""
    loaded = next((names(node.targets[0]) for node in site.ancestors if isinstance(node, ast.Assign)), set())
    reductions = [node for node in ast.walk(site.function.tree) if called(node) in ("sum", "max")]
    return any(names(node) & loaded and "where" not in calls(node) for node in reductions)
