"""Turns a jit function into Python that follows Triton's rules: each construct becomes a call into `language`."""

import ast
import copy
import functools
from collections.abc import Callable
from typing import Any

from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from kernvet.backends.triton import language
from kernvet.backends.triton.device import HELPERS
from kernvet.backends.triton.language import BINARY, UNARY
from kernvet.backends.triton.values import plain

_LANGUAGE = ("tl", "triton.language")


@functools.cache
def definition(kernel: InterpretedFunction) -> JITFunction:
    """The kernel as a GPU would hold it: its source and its parameters."""
    return JITFunction(kernel.fn, **kernel.kwargs)


def def_line(function: JITFunction) -> int:
    """The line of the file at which `function.src` starts."""
    decorators = next(i for i, line in enumerate(function.raw_src) if line.lstrip().startswith("def "))
    return function.starting_line_number + decorators


@functools.cache
def rewritten(kernel: InterpretedFunction) -> Callable[..., Any]:
    """It shares the kernel's globals and adds nothing to them: our helpers arrive through a closure."""
    source, code = definition(kernel), kernel.fn.__code__
    tree = ast.increment_lineno(source.parse(), def_line(source) - 1).body[0]
    cells = [cell.cell_contents for cell in kernel.fn.__closure__ or ()]
    factory: Any = ast.parse(f"def factory({', '.join([HELPERS, *code.co_freevars])}): return {HELPERS}kernel")
    factory.body[0].body.insert(0, _Rewriter(set(code.co_varnames)).function(tree))
    scope: dict[str, Any] = {}
    exec(compile(ast.fix_missing_locations(factory), code.co_filename, "exec"), kernel.fn.__globals__, scope)
    function = scope["factory"](language, *cells)
    function.__defaults__ = plain(kernel.fn.__defaults__)
    function.__kwdefaults__ = {name: plain(value) for name, value in (kernel.fn.__kwdefaults__ or {}).items()}
    return function


def _helper(name: str, at: ast.AST, *arguments: ast.expr | str) -> ast.expr:
    function = ast.Attribute(ast.Name(HELPERS, ast.Load()), name, ast.Load())
    nodes = [ast.Constant(argument) if isinstance(argument, str) else argument for argument in arguments]
    return ast.copy_location(ast.Call(function, nodes, []), at)


def _deferred(body: ast.expr) -> ast.expr:
    return ast.Lambda(ast.arguments([], [], None, [], [], None, []), body)


def _axes(key: ast.expr) -> Any:
    """Of a subscript such as `[:, None]`: for each axis of the result, True if it is an old one and None if new."""
    words = [ast.unparse(item) for item in (key.elts if isinstance(key, ast.Tuple) else [key])]
    return tuple(word == ":" or None for word in words) if set(words) <= {":", "None"} else None


def _is_named(function: ast.expr, name: str) -> bool:
    return isinstance(function, ast.Attribute) and function.attr == name and ast.unparse(function.value) in _LANGUAGE


def _or_zero(test: ast.expr) -> ast.expr | None:
    """`x >= 0` for `x > 0`."""
    match test:
        case ast.Compare(ast.Name() as name, [ast.Gt()], [ast.Constant(0) as zero]):
            return ast.copy_location(ast.Compare(copy.deepcopy(name), [ast.GtE()], [zero]), test)
    return None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, local_names: set[str]) -> None:
        self._local_names = local_names

    def function(self, node: ast.FunctionDef) -> ast.FunctionDef:
        node.name, node.decorator_list, node.returns = f"{HELPERS}kernel", [], None
        node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
        for parameter in ast.walk(node.args):
            if isinstance(parameter, ast.arg):
                parameter.annotation = None
        self.generic_visit(node)
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id in self._local_names or isinstance(node.ctx, ast.Store) else _helper("plain", node, node)

    def visit_List(self, node: ast.List) -> ast.expr:
        return ast.copy_location(ast.Tuple([self.visit(item) for item in node.elts], node.ctx), node)

    def visit_ListComp(self, node: Any) -> ast.expr:
        self.generic_visit(node)
        return _helper("plain", node, node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        stored = isinstance(node.ctx, ast.Store)
        return node if stored else _helper("attribute", node, self.visit(node.value), node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        if isinstance(node.ctx, ast.Store):
            return node
        axes = ast.Constant(_axes(node.slice))
        return _helper("subscript", node, self.visit(node.value), self.visit(node.slice), axes)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if _is_named(node.func, "assume") and node.args and (weaker := _or_zero(node.args[0])):
            node.keywords.append(ast.keyword("or_zero", _deferred(weaker)))
        self.generic_visit(node)
        node.func = _helper("callee", node, node.func)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return _helper("binary", node, BINARY[type(node.op)], self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return _helper("unary", node, UNARY[type(node.op)], self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        name = "and" if isinstance(node.op, ast.And) else "or"
        return _helper("boolean", node, name, *(_deferred(self.visit(value)) for value in node.values))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) > 1:
            sides = [node.left, *node.comparators]
            links = [ast.Compare(copy.deepcopy(sides[i]), [op], [sides[i + 1]]) for i, op in enumerate(node.ops)]
            chain = ast.BoolOp(ast.And(), [ast.copy_location(link, node) for link in links])
            return self.visit(ast.copy_location(chain, node))
        self.generic_visit(node)
        name = BINARY.get(type(node.ops[0]))
        return node if name is None else _helper("binary", node, name, node.left, node.comparators[0])

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        return _helper("choose", node, node.test, _deferred(node.body), _deferred(node.orelse))

    def visit_Assign(self, node: ast.Assign) -> ast.stmt:
        self.generic_visit(node)
        node.value = _helper("unpacked" if isinstance(node.targets[0], ast.Tuple) else "assigned", node, node.value)
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            raise NotImplementedError("an annotation without a value")
        assignment = ast.copy_location(ast.Assign([node.target], node.value), node)
        return self.generic_visit(assignment) if "constexpr" in ast.unparse(node.annotation) else self.visit(assignment)

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.stmt:
        current = copy.deepcopy(node.target)
        current.ctx = ast.Load()
        value = ast.copy_location(ast.BinOp(current, node.op, node.value), node)
        return self.visit(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        words = ast.unparse(node.test)
        return ast.copy_location(ast.Expr(_helper("device_assert", node, self.visit(node.test), words)), node)

    def visit_If(self, node: ast.If) -> ast.stmt:
        self.generic_visit(node)
        node.test = _helper("truth", node.test, node.test)
        return node

    def visit_While(self, node: ast.While) -> ast.stmt:
        self.generic_visit(node)
        watch = f"{HELPERS}loop{node.lineno}"
        again = ast.Attribute(ast.Name(watch, ast.Load()), "again", ast.Load())
        node.test = ast.copy_location(ast.Call(again, [node.test], []), node.test)
        entry = ast.withitem(_helper("watched", node), ast.Name(watch, ast.Store()))
        return ast.copy_location(ast.With([entry], [node]), node)
