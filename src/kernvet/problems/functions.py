"""Which function a file means, if it holds plain functions in place of a model."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernvet.backends.standin.rewriter import name_of
from kernvet.problems.text import Unreadable

DECLARATIONS = ("get_inputs", "get_init_inputs", "get_contracts", "get_graph")
LAUNCHED = "jit"  # a Triton kernel needs a grid, so it is never the function that is called


@dataclass(frozen=True)
class Offer:
    """What a file's text shows of the function that it means."""

    named: Sequence[str] = ()
    assigned: Sequence[str] = ()  # only a run shows which are functions, as `softmax = Softmax.apply` is

    def choice(self, own: Mapping[str, Any], path: str) -> str | None:
        """Of several, none is guessed: it might be the file's own copy of the reference."""
        made = (name for name in self.assigned if callable(own.get(name)) and not isinstance(own[name], type))
        names = list(dict.fromkeys([*self.named, *made]))
        if len(names) > 1:
            remedy = f'Name the one to call, as in __all__ = ["{names[-1]}"], or start the others with an underscore'
            raise Unreadable(f"{path} has several functions that could be meant: {', '.join(names)}. {remedy}.")
        if names and not callable(own.get(names[0])):
            raise Unreadable(f"{path} names {names[0]}, and has no such function of its own.")
        return names[0] if names else None


def offer(statements: Sequence[ast.stmt]) -> Offer:
    """The names in `__all__`; or else, unless it defines a module, its public functions that take arguments."""
    for node in reversed(statements):
        match node:
            case ast.Assign([ast.Name("__all__")], ast.List(names) | ast.Tuple(names)):
                listed = (str(name.value) for name in names if isinstance(name, ast.Constant))
                return Offer([name for name in listed if name not in DECLARATIONS])
    if any(isinstance(node, ast.ClassDef) and "Module" in map(name_of, node.bases) for node in statements):
        return Offer()
    defined = (node.name for node in statements if isinstance(node, ast.FunctionDef) and _is_called(node))
    targets = (target for node in statements if isinstance(node, ast.Assign) for target in node.targets)
    return Offer(_public(defined), _public(target.id for target in targets if isinstance(target, ast.Name)))


def _is_called(function: ast.FunctionDef) -> bool:
    takes = function.args
    has_arguments = takes.posonlyargs or takes.args or takes.vararg or takes.kwonlyargs or takes.kwarg
    return bool(has_arguments) and LAUNCHED not in map(name_of, function.decorator_list)


def _public(names: Iterable[str]) -> list[str]:
    return [name for name in names if name not in DECLARATIONS and not name.startswith("_")]
