"""Which function a file means, if it holds plain functions in place of a model."""

import ast
from collections.abc import Sequence

from kernvet.backends.standin.rewriter import name_of
from kernvet.problems.text import Unreadable

DECLARATIONS = ("get_inputs", "get_init_inputs", "get_contracts", "get_graph")
LAUNCHED = "jit"  # a Triton kernel needs a grid, so it is never the function that is called


def offered(statements: Sequence[ast.stmt]) -> list[str]:
    """The names in `__all__`; or else, unless it defines a module, its public functions that take arguments."""
    for node in reversed(statements):
        match node:
            case ast.Assign([ast.Name("__all__")], ast.List(names) | ast.Tuple(names)):
                return _public([str(name.value) for name in names if isinstance(name, ast.Constant)])
    if any(isinstance(node, ast.ClassDef) and "Module" in map(name_of, node.bases) for node in statements):
        return []
    functions = (node for node in statements if isinstance(node, ast.FunctionDef) and _is_called(node))
    return _public([node.name for node in functions if not node.name.startswith("_")])


def _is_called(function: ast.FunctionDef) -> bool:
    takes = function.args
    has_arguments = takes.posonlyargs or takes.args or takes.vararg or takes.kwonlyargs or takes.kwarg
    return bool(has_arguments) and LAUNCHED not in map(name_of, function.decorator_list)


def _public(names: list[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name not in DECLARATIONS]


def the_one(names: Sequence[str], path: str) -> str:
    """To guess might be to judge a file's own copy of the reference."""
    if len(names) > 1:
        remedy = f'Name the one to call, as in __all__ = ["{names[-1]}"], or start the others with an underscore'
        raise Unreadable(f"{path} has several functions that could be meant: {', '.join(names)}. {remedy}.")
    return names[0]
