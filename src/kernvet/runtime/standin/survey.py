"""Reads a file to learn which device it was written for."""

import ast
import enum
from collections.abc import Iterator

from .devices import ACCELERATORS, DEVICE_NAME

# Importing one of these means that the file's kernels are for an accelerator.
KERNEL_LANGUAGES = frozenset(
    {"triton", "tilelang", "helion", "cupy", "cutlass", "cuda", "pycuda", "flash_attn", "flashinfer", "liger_kernel"}
    | {"fla", "torch_npu", "torch_mlu", "torch_gcu"}
)
# Without a kernel language or CUDA sources, one of these means that the file's kernels are for the CPU.
HOST_BUILDERS = frozenset({"cpp_extension", "load_inline", "njit"})
DEVICE_SOURCES = frozenset({"cuda_sources", "with_cuda", "extra_cuda_cflags"})
DEVICE_SUFFIXES = (".cu", ".hip")
KERNEL_DECORATORS = frozenset({"jit", "njit", "prim_func"})  # the body is another language's
TELLING = (ast.Import, ast.ImportFrom, ast.alias, ast.Attribute, ast.Constant, ast.keyword, ast.Assert, ast.If)

Nodes = list[ast.AST]


class View(enum.Enum):
    """Where a file is told that its tensors are."""

    ACCELERATOR = enum.auto()
    HOST = enum.auto()
    AS_HELPERS = enum.auto()  # the file does not say: on an accelerator if another file holds kernels for one


def telling(tree: ast.AST) -> Nodes:
    """The nodes that can say something of a device, from one walk."""
    return [node for node in host_code(tree) if isinstance(node, TELLING)]


def host_code(tree: ast.AST) -> Nodes:
    """Every node outside the bodies of kernels, which are most of a library."""
    nodes = [tree]
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and is_kernel(node):
            nodes += node.decorator_list
        else:
            nodes += ast.iter_child_nodes(node)
    return nodes


def is_kernel(function: ast.FunctionDef) -> bool:
    return not KERNEL_DECORATORS.isdisjoint(map(name_of, function.decorator_list))


def name_of(node: ast.expr) -> str | None:
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", None)


def view_of(nodes: Nodes) -> View:
    if imports_kernel_language(nodes) or any(map(_is_device_source, nodes)):
        return View.ACCELERATOR
    if any(HOST_BUILDERS.intersection(_words(node)) for node in nodes):
        return View.HOST
    return View.ACCELERATOR if accelerators_named(nodes) else View.AS_HELPERS


def imports_kernel_language(nodes: Nodes) -> bool:
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return any(module.partition(".")[0] in KERNEL_LANGUAGES for module in modules)


def accelerators_named(nodes: Nodes) -> set[str]:
    """The accelerators that the code speaks of, other than to refuse them as in `assert not x.is_cuda`."""
    refusals = {inner for node in nodes for atom in _refusals(node) for inner in ast.walk(atom)}
    words = {word for node in nodes if node not in refusals for word in _words(node)}
    return {name for name in ACCELERATORS if words & {name, f"is_{name}", f"torch_{name}"}}


def accelerators_quoted(nodes: Nodes) -> set[str]:
    words = {word for node in nodes if isinstance(node, ast.Constant) for word in _words(node)}
    return words.intersection(ACCELERATORS)


def passes_when(node: ast.AST) -> bool | None:
    """The value that a guard's test needs for the code to go on. None for what is not a guard."""
    if isinstance(node, ast.Assert):
        return True
    if isinstance(node, ast.If) and isinstance(node.body[0], ast.Raise) and not node.orelse:
        return False
    return None


def _refusals(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.Assert | ast.If) and (wanted := passes_when(node)) is not None:
        yield from _denied(node.test, wanted)


def _denied(test: ast.expr, wanted: bool) -> Iterator[ast.expr]:
    if isinstance(test, ast.BoolOp):
        for value in test.values:
            yield from _denied(value, wanted)
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _denied(test.operand, not wanted)
    elif wanted == (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotEq | ast.NotIn)):
        yield test


def _is_device_source(node: ast.AST) -> bool:
    if isinstance(node, ast.keyword) and node.arg in DEVICE_SOURCES:
        return ast.unparse(node.value) not in ("None", "False", "[]", "''")
    text = node.value if isinstance(node, ast.Constant) else None
    return isinstance(text, str) and (text.endswith(DEVICE_SUFFIXES) or "__global__" in text)


def _words(node: ast.AST) -> list[str]:
    match node:
        case ast.Attribute(attr=word):
            return [word]
        case ast.alias(name=path) | ast.ImportFrom(module=str(path)):
            return path.split(".")
        case ast.Constant(value=str(text)) if found := DEVICE_NAME.fullmatch(text.removeprefix("is_")):
            return [found[1]]
    return []
