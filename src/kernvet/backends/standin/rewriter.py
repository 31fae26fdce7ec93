"""Routes a file's questions about devices, and the devices that it hands to torch, through `hooks`."""

import ast
import copy
import enum
import hashlib
import marshal
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from types import CodeType
from typing import TypeVar

from kernvet.backends.standin import hooks
from kernvet.backends.standin.devices import ACCELERATORS, DEVICE_NAME, is_users, setting
from kernvet.core.caches import cache_folder, keep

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
HOOKS = "__kernvet__"  # a dunder name is not mangled in a class, nor exported by `import *`
# A call may carry a device if it has one of these keywords (None is `**`), or one of these names.
DEVICE_KEYWORDS = frozenset({"device", "device_type", "map_location", "pin_memory", None})
DEVICE_CALLS = frozenset(
    {"to", "type", "load", "device", "Generator", "autocast", "GradScaler", "Stream", "Event", "get_device_module"}
    | {"is_autocast_enabled", "get_autocast_dtype", "set_autocast_enabled", "set_autocast_dtype", "register_autocast"}
    | {"get_autocast_gpu_dtype"}
)

Node = TypeVar("Node", bound=ast.AST)
# A module with none of these words has nothing to rewrite, and loads from its cached bytecode as usual.
DEVICE_WORDS = re.compile(rf"device|triton|is_cpu|pin_memory|\.to\(|(\b|_)({'|'.join(ACCELERATORS)})\b".encode())


# Which device a file was written for.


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


# The rewriting itself.


def rewrite(tree: ast.Module) -> ast.Module:
    """Adapt a parsed file, in place, to the installed target. Line numbers stay as they are."""
    if setting.target is None or any(map(_imports_hooks, tree.body)):
        return tree
    nodes = telling(tree)
    if not setting.emulated and accelerators_named(nodes).isdisjoint(setting.absent):
        return tree
    setting.kernels_seen |= imports_kernel_language(nodes)
    _Rewriter(nodes).visit(tree)
    if any(isinstance(node, ast.Name) and node.id == HOOKS for node in host_code(tree)):
        _import_hooks(tree)
    return tree


class _Rewriter(ast.NodeTransformer):
    def __init__(self, nodes: Nodes) -> None:
        self.view = view_of(nodes) if setting.emulated else View.ACCELERATOR
        # A file that can name the device shown keeps its branches for other accelerators, and does not take them.
        self.portable = setting.shown in accelerators_quoted(nodes)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node if is_kernel(node) else self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if not self.portable and isinstance(node.value, str) and (found := DEVICE_NAME.fullmatch(node.value)):
            node.value = setting.shown + (found[2] or "")
        return node

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return self.generic_visit(node) if isinstance(node.value, ast.Constant) else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return node
        if _is_torch(node.value):
            return _hook("cuda", node) if setting.emulated and node.attr == "cuda" else node
        self.generic_visit(node)
        return self._read(node, node.value, ast.Constant(node.attr)) if node.attr in hooks.ANSWERS else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Attribute(ast.Attribute(owner, kind), "is_available"), []) if _is_torch(owner):
                if kind in ACCELERATORS and (self.view is View.HOST or (self.portable and kind != setting.shown)):
                    return ast.copy_location(ast.Constant(False), node)
                if kind in setting.absent:
                    return ast.copy_location(ast.Constant(True), node)
            case ast.Call(ast.Name("getattr"), [_, ast.Constant(name), *_]) if name in hooks.ANSWERS:
                self.generic_visit(node)
                return self._read(node, *node.args)
            case ast.Call(ast.Attribute(owner, name)) if _is_torch(owner) and name not in DEVICE_CALLS:
                named = DEVICE_KEYWORDS.intersection(keyword.arg for keyword in node.keywords)
                if named == {"device"} and not setting.follows:
                    return self._factory(node)
            case ast.Call(ast.Name("type")):
                return self.generic_visit(node)
        carries = name_of(node) in DEVICE_CALLS or any(word.arg in DEVICE_KEYWORDS for word in node.keywords)
        carries |= name_of(node) == "__init__" and bool(node.args)  # a base class may be torch's, and take a device
        self.generic_visit(node)
        if carries:
            node.func = _adapted(node.func)
        return node

    def _factory(self, node: ast.Call) -> ast.Call:
        """`torch.empty(..., device=x.device)` is in nearly every timed call, so it is spared a wrapper."""
        self.generic_visit(node)
        keyword = next(keyword for keyword in node.keywords if keyword.arg == "device")
        keyword.value = _call("real_or_index", keyword.value, keyword.value)
        return node

    def visit_Assert(self, node: ast.Assert | ast.If) -> ast.AST:
        wanted = passes_when(node)
        if wanted is None or not setting.emulated:
            return self.generic_visit(node)
        test, node.test = self._lenient(node.test, wanted), ast.Constant(None)
        self.generic_visit(node)
        node.test = test
        return node

    visit_If = visit_Assert

    def _lenient(self, test: ast.expr, wanted: bool) -> ast.expr:
        """One memory plays both host and device, so a guard that demands either is satisfied."""
        if isinstance(test, ast.BoolOp):
            test.values = [self._lenient(value, wanted) for value in test.values]
            return test
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test.operand = self._lenient(test.operand, not wanted)
            return test
        views = [self._seen_from(view, test) for view in (View.ACCELERATOR, View.HOST)]
        if ast.dump(views[0]) == ast.dump(views[1]):
            return views[0]
        return ast.copy_location(ast.BoolOp(ast.Or() if wanted else ast.And(), views), test)

    def _seen_from(self, view: View, test: ast.expr) -> ast.expr:
        other = copy.copy(self)
        other.view = view
        return other.visit(copy.deepcopy(test))

    def _read(self, node: ast.expr, *arguments: ast.expr) -> ast.expr:
        if self.view is View.HOST:
            return node
        return _call("read" if self.view is View.ACCELERATOR else "read_as_helpers", node, *arguments)


def _adapted(function: ast.expr) -> ast.expr:
    if isinstance(function, ast.Attribute) and not function.attr.startswith("__"):  # such a name may be mangled
        return _call("adapted_method", function, function.value, ast.Constant(function.attr))
    return _call("adapted", function, function)


def _is_torch(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "torch"


def _hook(name: str, at: ast.expr) -> ast.expr:
    return _placed(ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load()), at)


def _call(name: str, at: ast.expr, *arguments: ast.expr) -> ast.expr:
    return _placed(ast.Call(_hook(name, at), list(arguments), []), at)


def _placed(node: Node, at: ast.AST) -> Node:
    """A new node, and its new children, at the place of an old one."""
    for child in ast.iter_child_nodes(node):
        if not hasattr(child, "lineno"):
            ast.copy_location(child, at)
    return ast.copy_location(node, at)


def _imports_hooks(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import) and node.names[0].asname == HOOKS


def _import_hooks(tree: ast.Module) -> None:
    """Add the import where Python first allows one: after the docstring and `from __future__`."""
    start = int(ast.get_docstring(tree) is not None)
    start += sum(isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in tree.body)
    tree.body.insert(start, _placed(ast.Import([ast.alias(hooks.__name__, HOOKS)]), tree.body[start]))


def install() -> None:
    """Rewrite each module that a user's file imports, and never into `__pycache__`, where other runs would find it."""
    get_code = SourceFileLoader.get_code

    def get_rewritten_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        if is_users(loader.name, loader.path) and DEVICE_WORDS.search(source := loader.get_data(loader.path)):
            return _kept(source, loader.path, _folders[0]) if _folders else _compiled(source, loader.path)
        return get_code(loader, fullname)

    SourceFileLoader.get_code = get_rewritten_code  # type: ignore[method-assign,assignment]


def _compiled(source: bytes, path: str) -> CodeType:
    return compile(rewrite(ast.parse(source, path)), path, "exec", dont_inherit=True)


_folders: list[Path] = []


def keep_compiled() -> None:
    """From run to run, in a process that runs trusted code alone. A large library takes many seconds to rewrite."""
    own = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    _folders[:] = [cache_folder("standin") / hashlib.sha256(MAGIC_NUMBER + own).hexdigest()[:16]]


def _kept(source: bytes, path: str, folder: Path) -> CodeType:
    """One file for each path, so that edits do not pile up."""
    file = folder / hashlib.sha256(repr((path, setting.target, sys.flags.optimize)).encode()).hexdigest()
    digest, seen = hashlib.sha256(source).digest(), setting.kernels_seen
    with suppress(OSError, ValueError, EOFError, TypeError):
        of, has_kernels, code = marshal.loads(file.read_bytes())
        if of == digest:
            setting.kernels_seen |= has_kernels
            return code
    try:
        setting.kernels_seen = False
        code, has_kernels = _compiled(source, path), setting.kernels_seen
    finally:
        setting.kernels_seen |= seen
    keep(file, marshal.dumps((digest, has_kernels, code)))
    return code
