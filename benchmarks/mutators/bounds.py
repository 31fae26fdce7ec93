"""Limits, ranges and slices that are off by one."""

import ast
from ast import unparse as text

from mutators.edits import Edits, changed, with_arguments
from mutators.sites import Site, called, calls, operand

STRICTNESS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}


def bounds(site: Site) -> Edits:
    node, name, function = site.node, called(site.node), site.function
    match node:
        case ast.Compare(left, [op], [right]) if type(op) in STRICTNESS and function.integer(left):
            yield "strictness", changed(node, ops=[STRICTNESS[type(op)]()])
            if isinstance(op, ast.Lt):
                yield "limit-minus-one", f"{text(left)} < {text(right)} - 1"
        case ast.Call(args=[size, tile]) if name == "cdiv":
            yield "cdiv-to-floor", f"({text(size)}) // {text(tile)}"
            yield "cdiv-of-one-less", with_arguments(node, f"{text(size)} - 1", text(tile))
        case ast.Call(args=[size]) if name == "next_power_of_2":
            yield "power-of-one-less", with_arguments(node, f"{text(size)} - 1")
        case ast.Call(args=[_, stop]) if name == "arange" and function.jit:
            yield "lanes-from-one", with_arguments(node, "1", f"{text(stop)} + 1")
        case ast.Call(args=arguments) if name == "range" and isinstance(site.parent, ast.For):
            start, stop, *step = map(text, [ast.Constant(0), *arguments] if len(arguments) == 1 else arguments)
            yield "range-starts-late", with_arguments(node, f"{start} + 1", stop, *step)
            yield "range-ends-early", with_arguments(node, start, f"{stop} - 1", *step)
        case ast.Call(args=[ast.Constant(tile), *_]) if name == "split" and _is_reduced_over(site):
            whole = f"{text(operand(node))}.shape[{text(_axis(node))}] // {tile}"
            yield "drop-partial-chunk", f"{text(node)}[:max(1, {whole})]"
            yield "drop-last-chunk", f"{text(node)}[:-1]"
        case ast.Call(args=[size]) if name == "arange" and not isinstance(site.parent, ast.Assign):
            yield "arange-from-one", with_arguments(node, "1", f"{text(size)} + 1")
        case ast.Slice(lower, upper, None) if upper is not None and "shape" not in text(_subscripted(site)):
            start = text(lower) if lower else "0"
            if _is_returned(site):  # elsewhere a slice of another length nearly always raises
                yield "slice-ends-early", f"{start}:{text(upper)} - 1"
            if not isinstance(upper, ast.UnaryOp) and not _is_written(site):
                yield "slice-shifted", f"{start} + 1:{text(upper)} + 1"
        case ast.UnaryOp(ast.USub(), ast.Constant(1)) if _is_index(site):
            yield "last-but-one", "-2"


def _axis(split: ast.Call) -> ast.expr:
    return [*split.args[1:], *(keyword.value for keyword in split.keywords), ast.Constant(0)][0]


def _subscripted(site: Site) -> ast.expr:
    return next(node.value for node in site.ancestors if isinstance(node, ast.Subscript))


def _is_written(site: Site) -> bool:
    """A shifted target is cut short at the end of its tensor, and the assignment raises."""
    return any(isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store) for node in site.ancestors)


def _is_returned(site: Site) -> bool:
    return any(isinstance(node, ast.Return) for node in site.ancestors) and "solve" not in calls(site.function.tree)


def _is_index(site: Site) -> bool:
    holder = site.ancestors[1] if isinstance(site.parent, ast.Tuple) else site.parent
    return isinstance(holder, ast.Subscript) and not site.function.integer(holder)


def _is_reduced_over(site: Site) -> bool:
    """Chunks that are joined again would give another shape if one were dropped."""
    return "cat" not in calls(site.function.tree) and not isinstance(site.parent, ast.Assign)
