"""What can be told about a place in a corpus candidate without running it. The rules lean on the corpus's naming."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

INTEGER_CALLS = {"program_id", "num_programs", "arange", "cdiv", "next_power_of_2", "len", "numel", "range", "tolist"}
FLOAT_PARAMETERS = {"eps", "scale"}  # every other parameter of a kernel is a pointer, a size or a stride


def called(node: ast.AST | None) -> str:
    """`exp` for tl.exp(x), x.exp() and exp(x); empty for anything but a call."""
    if not isinstance(node, ast.Call):
        return ""
    return getattr(node.func, "attr", None) or getattr(node.func, "id", "")


def operand(call: ast.Call) -> ast.expr:
    """`x` for torch.abs(x) and for x.abs()."""
    if isinstance(call.func, ast.Attribute) and ast.unparse(call.func.value) not in ("tl", "torch", "F", "math"):
        return call.func.value
    return call.args[0]


def names(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def calls(node: ast.AST) -> set[str]:
    return {called(inner) for inner in ast.walk(node)} - {""}


def literal(node: ast.AST) -> bool:
    return names(node) <= {"float", "math"}


class Function:
    """A function of a candidate, with the names in it that hold integers, and those that hold a tile of indices."""

    def __init__(self, tree: ast.FunctionDef, backend: str, problem: str) -> None:
        self.tree, self.backend = tree, backend
        self.half = next((dtype for dtype in ("bfloat16", "float16") if dtype in problem), None)
        self.half = self.half or ("float16" if ".half()" in problem else None)  # the problem's 16-bit dtype
        self.jit = any("jit" in ast.unparse(decorator) for decorator in tree.decorator_list)
        self.parameters = [argument.arg for argument in tree.args.args]
        self.integers = set(self.parameters) - FLOAT_PARAMETERS if "program_id" in calls(tree) else set()
        self.tiles: set[str] = set()
        self.parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        bindings = [node for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.For)]
        for node in sorted(bindings, key=lambda node: node.lineno):
            target, value = (node.target, node.iter) if isinstance(node, ast.For) else (node.targets[0], node.value)
            if self.integer(value) and not isinstance(target, ast.Subscript):
                self.integers |= names(target)
                self.tiles |= names(target) if self.tile(value) else set()

    def integer(self, node: ast.AST) -> bool:
        match node:
            case ast.Constant(value):
                return isinstance(value, int)
            case ast.Name(name):
                return name in self.integers
            case ast.Attribute(attr=attribute):
                return attribute == "shape"
            case ast.Subscript(value) | ast.UnaryOp(operand=value):
                return self.integer(value)
            case ast.BinOp(left, op, right):
                return not isinstance(op, ast.Div | ast.Pow) and self.integer(left) and self.integer(right)
            case ast.Tuple(parts) | ast.Call(ast.Name("min" | "max" | "enumerate"), parts):
                return all(self.integer(part) for part in parts)
        return called(node) in INTEGER_CALLS

    def tile(self, node: ast.AST) -> bool:
        return "arange" in calls(node) or bool(names(node) & self.tiles)


@dataclass(frozen=True)
class Site:
    node: ast.AST
    function: Function

    @property
    def parent(self) -> ast.AST:
        return self.function.parents[self.node]

    @property
    def ancestors(self) -> list[ast.AST]:
        found = [self.parent]
        while found[-1] in self.function.parents:
            found.append(self.function.parents[found[-1]])
        return found

    @property
    def shapes_a_tensor(self) -> bool:
        """A change here changes a shape, so that the next operation raises."""
        return any(isinstance(node, ast.Slice) or called(node) in ("pad", "range", "arange") for node in self.ancestors)


def sites(tree: ast.Module, backend: str, problem: str) -> Iterator[Site]:
    for definition in ast.walk(tree):
        if isinstance(definition, ast.FunctionDef):
            function = Function(definition, backend, problem)
            roots: list[ast.AST] = list(definition.body)
            if definition.name == "__init__":  # initial weights are overwritten by the reference's, unless packed
                roots = [*definition.args.defaults, *(root for root in roots if "cat" in calls(root))]
            yield from (Site(node, function) for root in roots for node in ast.walk(root))
