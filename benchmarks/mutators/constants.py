"""Numbers and flags that are slightly or wholly off."""

import ast
from ast import unparse as text

from mutators.edits import Edits, is_read, minus_infinity, renamed
from mutators.sites import Site, called, literal

SMALLEST_TILE = 16  # a power of two from here up is taken for a tile size, which any value would do for
EPSILON = 1e-4  # a constant below this guards a division: it is scaled or removed, since a nudge would not show
FLAGS = {"descending", "ceil_mode", "accumulate", "unitriangular", "upper"}


def constants(site: Site) -> Edits:
    node, function = site.node, site.function
    if isinstance(site.parent, ast.keyword) and site.parent.arg in ("other", "value"):
        return
    match node:
        case ast.keyword(flag, ast.Constant(value)) if flag in FLAGS:
            yield "flip-flag", f"{flag}={not value}"
        case ast.keyword("correction"):
            yield "plus-one", "correction=1"
        case _ if minus_infinity(node) and called(site.parent) != "where":
            yield "infinity-to-zero", "0.0"
            yield "infinity-to-finite", "-10000.0"
        case ast.Attribute(ast.Name("math"), "pi"):
            yield "three-digits", "3.14"
        case ast.Constant(float(value)) if 0 < value < EPSILON:
            yield "epsilon-larger", f"{value * 100:g}"
            yield "epsilon-zero", "0.0"
        case ast.Constant(float(value)) if value and called(site.parent) != "where":
            yield "one-percent", repr(round(value * 1.01, 6))
            if float(f"{value:.3g}") != value:
                yield "three-digits", f"{value:.3g}"
        case ast.Constant(int(value)) if not isinstance(value, bool) and _is_a_value(site, value):
            yield "plus-one", str(value + 1)
        case ast.Call() if called(node) in ("zeros", "new_zeros", "zeros_like") and is_read(site):
            ones = f"{text(node)} + 1" if function.jit else renamed(node, called(node).replace("zeros", "ones"))
            yield "starts-at-one", ones
        case ast.BinOp(left, ast.Div(), right) if function.integer(right) and not literal(right):
            yield "divisor-plus-one", f"({text(left)}) / ({text(right)} + 1)"
        case ast.BinOp(left, ast.Pow(), right) if function.integer(left):
            yield "size-plus-one", f"({text(left)} + 1) ** ({text(right)})"


def _is_a_value(site: Site, value: int) -> bool:
    """As opposed to an axis, a size or a tile."""
    if site.shapes_a_tensor or (value >= SMALLEST_TILE and value.bit_count() == 1):
        return False
    holder = site.ancestors[1] if isinstance(site.parent, ast.UnaryOp) else site.parent
    if isinstance(holder, ast.BinOp):
        return not isinstance(holder.op, ast.FloorDiv) and (site.function.jit or not site.function.integer(holder))
    if isinstance(holder, ast.List):
        return "new_tensor" in map(called, site.ancestors)
    return isinstance(holder, ast.Compare | ast.AugAssign) or "clamp" in map(called, site.ancestors[:2])
