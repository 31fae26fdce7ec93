"""A Python file's top level: its constants, and the statements that are run."""

import __future__

import ast
import dis
import marshal
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import CodeType
from typing import Any

import torch

from kernvet.backends import standin
from kernvet.core.aborts import NotEmulated
from kernvet.core.result import BadInput
from kernvet.problems.text import code as read_code

INPUT_BUILDERS = ("get_inputs", "get_init_inputs")  # auto_bench files keep their sizes in these
INLINE = "inline["
LEAST_INLINE = 64  # smaller literals are not what makes a problem large
ARITHMETIC = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)

DEVICE_WORD = re.compile(r"(?<![a-z])(cuda|npu|mlu|gcu)(?![a-z])", re.IGNORECASE)
SCRIPT = "<script>"  # stands for the effects of a statement that was left out
KEPT_STATEMENTS = 1024  # a file is loaded again for each size that is tried
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
KEPT_LISTINGS = 4  # a process works on one problem, and at most one candidate


# Constants are found and overridden in the syntax tree, so that whatever is computed from them follows.


@dataclass
class Binding:
    """One place where a constant gets its value. `name` is `rows`, or `shape[1]` for an element."""

    name: str
    value: ast.expr
    statement: ast.stmt
    body: list[ast.stmt]
    element: bool = False  # overridden by replacing its value, not by assigning its name again

    @property
    def size(self) -> int | None:
        """The value, if it is an integer computed from literals alone."""
        if not all(isinstance(node, ARITHMETIC) for node in ast.walk(self.value)):
            return None
        try:
            value = eval(compile(ast.Expression(self.value), "<constant>", "eval"), {})
        except (ArithmeticError, TypeError, ValueError):
            return None
        return value if type(value) is int else None

    @property
    def given(self) -> int | str:
        return ast.dump(self.value) if (size := self.size) is None else size


def bindings(tree: ast.Module) -> list[Binding]:
    """The module's come last, and the last of a name is the one that counts."""
    builders = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name in INPUT_BUILDERS]
    inner = [found for node in builders for found in _in_body(node.body) if found.size is not None]
    fields = [found for node in tree.body if isinstance(node, ast.ClassDef) for found in _fields(node)]
    named = [*fields, *inner, *_in_body(tree.body)]
    taken = {id(node) for binding in named if binding.size is not None for node in ast.walk(binding.value)}
    return [found for node in builders for found in _inline(node) if id(found.value) not in taken] + named


def _fields(owner: ast.ClassDef) -> Iterator[Binding]:
    """The defaults of a dataclass of settings."""
    for field in owner.body:
        if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name) and field.value:
            binding = Binding(field.target.id, field.value, field, owner.body, element=True)
            yield from [binding] if binding.size is not None else []


def _inline(builder: ast.FunctionDef) -> Iterator[Binding]:
    """Sizes without a name, as in `torch.rand(4096, 4096)`. Equal ones are one constant."""
    for node in ast.walk(builder):
        if isinstance(node, ast.Constant) and type(node.value) is int and node.value >= LEAST_INLINE:
            yield Binding(f"{INLINE}{node.value}]", node, builder, builder.body, element=True)


def _in_body(body: list[ast.stmt]) -> Iterator[Binding]:
    for statement in body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
            for name, value in (pair for target in targets for pair in _unpacked(target, statement.value)):
                yield Binding(name, value, statement, body)
                yield from (Binding(n, v, statement, body, element=True) for n, v in _elements(name, value))
        elif isinstance(statement, ast.If | ast.Try | ast.With) and "__main__" not in ast.dump(statement)[:200]:
            yield from _in_body(statement.body)
            yield from _in_body(getattr(statement, "orelse", []))


def _unpacked(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple | ast.List):
        parts = value.elts if isinstance(value, ast.Tuple | ast.List) and len(value.elts) == len(target.elts) else None
        for at, part in enumerate(target.elts):
            yield from _unpacked(part, parts[at] if parts else ast.Subscript(value, ast.Constant(at), ast.Load()))


def _elements(name: str, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    parts: list[tuple[Any, ast.expr]] = []
    if isinstance(value, ast.Tuple | ast.List):
        parts = list(enumerate(value.elts))
    elif isinstance(value, ast.BinOp) and isinstance(value.op, ast.Mult) and isinstance(value.left, ast.List):
        parts = [(":", value.left.elts[0])] if len(value.left.elts) == 1 else []  # as in [1024] * 16
    elif isinstance(value, ast.Dict):
        parts = [(k.value, v) for k, v in zip(value.keys, value.values, strict=True) if isinstance(k, ast.Constant)]
    elif isinstance(value, ast.Call) and ast.unparse(value.func).lower().endswith(("dict", "config", "args")):
        parts = [(keyword.arg, keyword.value) for keyword in value.keywords if keyword.arg]
    for key, part in parts:
        yield f"{name}[{key}]", part
        yield from _elements(f"{name}[{key}]", part)


def check_overrides(overrides: Mapping[str, str], given: Mapping[str, int | str], path: str) -> None:
    for name, text in overrides.items():
        if name not in given:
            known = [size for size, value in given.items() if isinstance(value, int)]
            sizes = ", ".join(sorted(known, key=lambda size: size.startswith(INLINE))) or "none"
            raise BadInput(f"--set {name}: {path} has no such constant. Its sizes are: {sizes}.")
        if isinstance(given[name], int) and not isinstance(value_of(text), int | float):
            raise BadInput(f"--set {name}={text}: {name} is {given[name]} in {path}, and {text!r} is not a number.")


def value_of(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        dtype = getattr(torch, text.removeprefix("torch."), None)
        return dtype if isinstance(dtype, torch.dtype) else text


def override(tree: ast.Module, overrides: Mapping[str, str], given: Mapping[str, int | str]) -> None:
    """Change each binding with an overridden name and the problem's given value: a candidate's copies follow too."""
    for binding in [b for b in bindings(tree) if b.name in overrides and b.given == given[b.name]]:
        new = _assignment(binding, overrides[binding.name])
        if isinstance(new, ast.Expr):
            _Replace(binding.value, new.value).visit(binding.statement)
        else:
            binding.body.insert(binding.body.index(binding.statement) + 1, new)


def _assignment(binding: Binding, text: str) -> ast.stmt:
    """The statement that gives the binding this value; for an element, the value alone."""
    value = value_of(text)
    is_dtype = isinstance(value, torch.dtype)
    source = f"__import__('torch').{str(value)[6:]}" if is_dtype else ast.unparse(ast.Constant(value))
    new = ast.parse(source if binding.element else f"{binding.name} = {source}").body[0]
    for node in ast.walk(new):
        ast.copy_location(node, binding.statement)
    return new


class _Replace(ast.NodeTransformer):
    def __init__(self, old: ast.expr, new: ast.expr) -> None:
        self.old, self.new = old, new

    def visit(self, node: ast.AST) -> ast.AST:
        return self.new if node is self.old else self.generic_visit(node)


# Runs a file's top level, less the script that some files carry there.
#
# auto_bench keeps only imports, definitions and literals, since real files try out their model unguarded on an NPU.
# That would lose KernelBench's computed sizes and every `load_inline`. So we run all statements but those that use
# the model.


@dataclass
class Statement:
    node: ast.stmt
    code: bytes  # marshalled: each run needs code objects of its own, since torch.compile keeps its cache on them
    reads: set[str]
    binds: set[str]

    @cached_property
    def calls(self) -> set[str]:
        if not self.reads:
            return set()
        called = (node.func for node in ast.walk(self.node) if isinstance(node, ast.Call))
        return {function.id for function in called if isinstance(function, ast.Name)} & self.reads


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@lru_cache(maxsize=KEPT_STATEMENTS)
def _names(code: CodeType) -> tuple[frozenset[str], ...]:
    """The globals that it reads, those that it binds, and those that its functions bind."""
    inner = list(_instructions(code))
    return (
        frozenset(i.argval for i in inner if i.opname in ("LOAD_NAME", "LOAD_GLOBAL")),
        frozenset(i.argval for i in dis.get_instructions(code) if i.opname == "STORE_NAME"),
        frozenset(i.argval for i in inner if i.opname == "STORE_GLOBAL"),
    )


def compiled(tree: ast.Module, filename: str) -> list[Statement]:
    flags = compile(tree, filename, "exec", dont_inherit=True).co_flags & __future__.annotations.compiler_flag
    found = []
    for node in tree.body:
        code = compile(ast.Module([node], []), filename, "exec", flags, dont_inherit=True)
        reads, binds, rebinds = _names(code)
        bound = {*binds, *rebinds, *(_assigned_into(node) & reads)}
        found.append(Statement(node, marshal.dumps(code), set(reads), bound))
    return found


def _assigned_into(statement: ast.stmt) -> set[str]:
    """`ModelNew.forward = f` and `TABLE[key] = value` change what the name stands for."""
    names = set()
    for target in statement.targets if isinstance(statement, ast.Assign) else []:
        if isinstance(target, ast.Attribute | ast.Subscript) and isinstance(target.value, ast.Name):
            names.add(target.value.id)
    return names


def _needed(statements: list[Statement], roots: set[str]) -> set[str]:
    names = set(roots)
    while more := {name for s in statements if s.binds & names for name in s.reads} - names:
        names |= more
    return names


def run_needed(statements: list[Statement], namespace: dict[str, Any], roots: set[str]) -> list[str]:
    """Execute what `roots` need, and all else that is not script. Returns notes on statements that could not run."""
    needed, users, lost, notes = _needed(statements, roots), set(roots), set[str](), []
    for statement in statements:
        is_needed, is_definition = bool(statement.binds & needed), isinstance(statement.node, DEFINITIONS)
        if is_definition and statement.calls & users:
            users |= statement.binds  # such as main()
        if not (is_needed or is_definition) and (statement.calls & users or statement.reads & lost):
            lost |= statement.binds | {SCRIPT}
            continue
        try:
            exec(marshal.loads(statement.code), namespace)
        except (Exception, NotEmulated) as error:
            for_a_device = isinstance(error, NotEmulated) or DEVICE_WORD.search(_words(statement, error))
            if is_needed or not (for_a_device or lost):  # the rest of a script misses the part that was left out
                raise
            lost |= statement.binds | {SCRIPT}
            notes.append(
                f"line {statement.node.lineno} does not run here and nothing depends on it, so it was left out"
            )
    return notes


def _words(statement: Statement, error: BaseException) -> str:
    return f"{ast.unparse(statement.node)} {error}"


# Parsed and compiled once, though a file is loaded again for every size that is tried.


class Listing:
    def __init__(self, filename: str, text: str) -> None:
        self._filename, self._text = filename, text
        self._tree = ast.parse(text, filename)
        self._bindings = [(binding, binding.given) for binding in bindings(self._tree)]
        # Each constant as the file stands: an integer if it is a size, else a fingerprint of its expression.
        self.given = {binding.name: given for binding, given in self._bindings}
        self.named = named_in(self._tree)

    @cached_property
    def _as_written(self) -> list[Statement]:
        return compiled(standin.rewrite(self._tree), self._filename)

    def statements(self, overrides: Mapping[str, str], given: Mapping[str, int | str]) -> list[Statement]:
        """With the constants overridden that have the problem's `given` values."""
        changed = [b for b, value in self._bindings if b.name in overrides and value == given[b.name]]
        if not all(self._is_plain_size(binding, overrides[binding.name]) for binding in changed):
            tree = ast.parse(self._text, self._filename)
            override(tree, overrides, given)
            return compiled(standin.rewrite(tree), self._filename)
        found = list(self._as_written)
        for binding in changed:
            at = next(at for at, statement in enumerate(found) if statement.node is binding.statement)
            found.insert(at + 1, _resizing(binding, int(overrides[binding.name]), self._filename))
        return found

    def _is_plain_size(self, binding: Binding, value: str) -> bool:
        """One more line at the top level sets it, and no other statement changes."""
        return binding.body is self._tree.body and not binding.element and value.isascii() and value.isdecimal()


def _resizing(binding: Binding, size: int, filename: str) -> Statement:
    code = compile(f"{binding.name} = {size}", filename, "exec", dont_inherit=True)
    return Statement(binding.statement, marshal.dumps(code), set(), {binding.name})


def listing(path: str) -> Listing:
    """The file is read each time, since it may have been edited."""
    return listing_of(*read_code(path))


def listing_of(filename: str, text: str) -> Listing:
    return _listing(filename, text, standin.devices.setting.target)


@lru_cache(maxsize=KEPT_LISTINGS)
def _listing(filename: str, text: str, target: str | None) -> Listing:
    return Listing(filename, text)


def named_in(tree: ast.Module) -> frozenset[str | None]:
    """The keywords, attributes and negative literals in a text."""
    found: set[str | None] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword):
            found.add(node.arg)
        elif isinstance(node, ast.Attribute):
            found.add(node.attr)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and isinstance(node.operand, ast.Constant):
            found.add(f"-{node.operand.value!r}")
    return frozenset(found)
