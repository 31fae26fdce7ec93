"""A file's constants, found and overridden in its syntax tree so that whatever is computed from them follows."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from kernvet.core.result import BadInput

INPUT_BUILDERS = ("get_inputs", "get_init_inputs")  # auto_bench files keep their sizes in these
INLINE = "inline["
LEAST_INLINE = 64  # smaller literals are not what makes a problem large
ARITHMETIC = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop)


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


def givens(tree: ast.Module) -> dict[str, int | str]:
    """What each constant is as the file stands: an integer if it is a size, else a fingerprint of its expression."""
    return {binding.name: binding.given for binding in bindings(tree)}


def check(overrides: Mapping[str, str], given: Mapping[str, int | str], path: str) -> None:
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
