"""The mechanical faults, by class. A mutator yields (operator, the source that replaces the site's node)."""

import ast
import copy
import re
from ast import unparse as text
from collections.abc import Callable, Iterator
from typing import Any

from sites import Site, called, calls, literal, names, operand

Edits = Iterator[tuple[str, str]]

SMALLEST_TILE = 16  # a power of two from here up is taken for a tile size, which any value would do for
EPSILON = 1e-4  # a constant below this guards a division: it is scaled or removed, since a nudge would not show
STRICTNESS = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
OPPOSITES = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE, ast.Eq: ast.NotEq, ast.NotEq: ast.Eq}
ARITHMETIC = {ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult}
LOOKALIKES = {
    "exp": "exp2", "exp2": "exp", "log": "log2", "log2": "log", "sqrt": "rsqrt", "rsqrt": "sqrt", "sin": "cos",
    "cos": "sin", "maximum": "minimum", "amax": "amin", "max": "min", "mean": "sum", "round": "trunc", "silu": "gelu",
    "relu": "leaky_relu", "softplus": "relu", "erfc": "erf", "tril": "triu", "cumprod": "cumsum",
    "logaddexp": "maximum", "atomic_add": "store", "avg_pool2d": "max_pool2d",
}  # fmt: skip
FLAGS = {"descending", "ceil_mode", "accumulate", "unitriangular", "upper"}
STRIDE_PAIRS = (("row_stride", "col_stride"), ("a_row", "a_col"), ("b_row", "b_col"))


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
        case ast.Call() if called(node) in ("zeros", "new_zeros", "zeros_like") and _is_read(site):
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


def _is_read(site: Site) -> bool:
    """Zeros that a kernel merely overwrites could be anything."""
    function = site.function
    return function.jit or function.backend == "torch" or called(site.node) == "zeros"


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
        case ast.Call() if name in ("zeros", "new_zeros", "zeros_like") and not function.jit and _is_read(site):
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


def strides(site: Site) -> Edits:
    yield from _kernel_strides(site) if site.function.jit else _host_strides(site)


def _kernel_strides(site: Site) -> Edits:
    node, function = site.node, site.function
    partners = {one: other for pair in STRIDE_PAIRS for one, other in (pair, pair[::-1])}
    sizes = [name for name in function.parameters if name in ("m", "n", "k", "d", "dim", "BLOCK")]
    match node:
        case ast.Call(args=[ast.Constant(axis)]) if called(node) == "program_id":
            if "program_id(1)" in text(function.tree):
                yield "other-program-id", with_arguments(node, str(0 if axis else 1))
        case ast.BinOp(left, ast.Mult(), ast.Name(pitch)) if function.integer(node):
            yield "ignore-stride", text(left)
            if pitch in partners:
                yield "swap-stride", f"({text(left)}) * {partners[pitch]}"
            elif pitch in sizes and pitch.islower() and (others := [name for name in sizes if name != pitch]):
                yield "other-pitch", f"({text(left)}) * {others[0]}"
        case ast.BinOp(left, ast.Add(), right) if function.integer(node) and not function.tile(right):
            if not literal(right):
                yield "drop-offset", text(left)


def _host_strides(site: Site) -> Edits:
    node, name, function = site.node, called(site.node), site.function
    match node:
        case ast.Call() if name == "contiguous" and function.backend == "triton":
            if text(operand(node)) in function.parameters:
                yield "drop-contiguous", text(operand(node))
        case ast.Call(args=[]) if name == "stride":
            yield "swap-stride", f"{text(node)}[::-1]"
            yield "assume-contiguous", f"({text(operand(node))}.shape[1], 1)"
        case ast.Call(args=[ast.Constant(axis)]) if name == "stride":
            yield "assume-contiguous", "1" if axis else f"{text(operand(node))}.shape[1]"
        case ast.Attribute(value, "T" | "mT") | ast.Call(ast.Attribute(value, "transpose")):
            yield "reshape-not-transpose", f"({text(value)}).reshape({text(node)}.shape)"
        case ast.Name(tensor, ast.Load()) if function.backend == "torch" and _is_first_read_of_an_input(site):
            yield (
                "assume-contiguous",
                f"{tensor}.as_strided({tensor}.shape, {tensor}.new_empty({tensor}.shape).stride())",
            )


def _is_first_read_of_an_input(site: Site) -> bool:
    function = site.function
    if (
        function.tree.name != "forward"
        or function.parameters[0] != "self"
        or text(site.node) not in function.parameters[1:]
    ):
        return False

    def reads_values(node: ast.Name) -> bool:
        parent = function.parents[node]
        describes = getattr(parent, "attr", "").startswith(("shape", "device", "dtype", "new_"))
        return isinstance(node.ctx, ast.Load) and not describes and not called(parent).endswith(("len", "_like"))

    uses = [node for node in ast.walk(function.tree) if isinstance(node, ast.Name) and node.id == text(site.node)]
    return site.node is min(filter(reads_values, uses), key=lambda node: (node.lineno, node.col_offset), default=None)


MUTATORS: dict[str, Callable[[Site], Edits]] = {
    mutator.__name__: mutator for mutator in (masks, bounds, constants, operators, dtypes, strides)
}
