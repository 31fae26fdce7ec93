"""Values and indices that are kept in too narrow a dtype."""

import ast
from ast import unparse as text

from mutators.edits import Edits, is_read, renamed, with_arguments
from mutators.sites import Site, called, calls, names, operand


def dtypes(site: Site) -> Edits:
    node, name, function = site.node, called(site.node), site.function
    match node:
        case ast.Call() if text(node).endswith((".float()", ".to(tl.float32)")) and function.half:
            promoted_anyway = isinstance(site.parent, ast.BinOp)
            if not promoted_anyway and not _feeds_a_product(site) and called(operand(node)) not in ("bfloat16", "to"):
                yield "drop-widening", text(operand(node))
        case ast.Call(args=[dtype]) if name == "to" and text(dtype) == "tl.int64":
            yield "narrow-index", with_arguments(node, "tl.int8")
        case ast.Call(args=[ast.Attribute(attr="dtype")]) if name == "to" and function.half:
            if isinstance(site.parent, ast.Return):
                yield "drop-final-cast", text(operand(node))
        case ast.Call() if name == "double":
            yield "double-to-half", f"{renamed(node, 'half')}.double()"
        case ast.Call() if name in ("zeros", "new_zeros", "zeros_like") and not function.jit and is_read(site):
            yield "zeros-to-empty", renamed(node, name.replace("zeros", "empty"))
        case ast.keyword("input_precision") if not function.half:
            yield "tf32", "input_precision='tf32'"
        case ast.keyword("dtype", dtype) if text(dtype) == "torch.float64":
            yield "double-to-half", "dtype=torch.float16"
        case ast.AugAssign(ast.Name(target), ast.Add(), value) if target not in function.integers | {"count"}:
            yield "narrow-accumulator", f"{target} = {_rounded(site, f'{target} + ({text(value)})')}"
        case ast.Assign([ast.Name(target)], ast.BinOp() as value) if function.integer(value):
            if function.jit and "arange" in calls(value):
                yield "narrow-index", f"{target} = ({text(value)}).to(tl.int16)"
        case ast.Assign([ast.Name(target)], ast.BinOp(op=op) as value) if _is_a_real_tensor(value, op):
            if target in names(value) and any(isinstance(outer, ast.For) for outer in site.ancestors):
                yield "narrow-accumulator", f"{target} = {_rounded(site, text(value))}"
            elif not function.half:
                yield "narrow-value", f"{target} = {_rounded(site, text(value))}"
        case ast.Assign([ast.Name(target)], ast.Call() as value) if function.jit and not function.half:
            if called(value) in ("load", "exp", "exp2", "sigmoid", "tanh") and target != "t":
                yield "narrow-value", f"{target} = {_rounded(site, text(value))}"


def _rounded(site: Site, value: str) -> str:
    """There and back, since a product of mixed dtypes raises, as does a Triton loop whose variable changes type."""
    if site.function.jit:
        return f"({value}).to(tl.{site.function.half or 'float16'}).to(tl.float32)"
    return f"({value}).{'bfloat16' if site.function.half == 'bfloat16' else 'half'}().float()"


def _is_a_real_tensor(value: ast.expr, op: ast.operator) -> bool:
    arithmetic = isinstance(op, ast.Add | ast.Sub | ast.Mult | ast.Div | ast.MatMult)
    return arithmetic and not calls(value) & {"roots", "complex", "tolist", "double"}


def _feeds_a_product(site: Site) -> bool:
    """Directly, or under a name: a product of mixed dtypes raises."""
    products = [
        node
        for node in ast.walk(site.function.tree)
        if isinstance(getattr(node, "op", None), ast.MatMult)
        or called(node) in ("linear", "einsum", "scaled_dot_product_attention", "complex")
    ]
    bound = names(site.parent.targets[0]) if isinstance(site.parent, ast.Assign) else set()
    for loop in ast.walk(site.function.tree):
        if isinstance(loop, ast.For) and names(loop.iter) & bound:
            bound |= names(loop.target)
    return any(node in site.ancestors or names(node) & bound for node in products)
