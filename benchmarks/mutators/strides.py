"""Strides and offsets that are ignored or swapped."""

import ast
from ast import unparse as text

from mutators.edits import Edits, with_arguments
from mutators.sites import Site, called, literal, operand

STRIDE_PAIRS = (("row_stride", "col_stride"), ("a_row", "a_col"), ("b_row", "b_col"))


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
