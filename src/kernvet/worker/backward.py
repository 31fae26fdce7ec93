"""The candidate's side of a gradient case."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from kernvet.runtime.channel import Message
from kernvet.runtime.gradients import gradients

OURS = ("torch", "kernvet")
CUSTOM_OPS = "torch._library.autograd"  # where the Function behind `register_autograd` is defined


def _defines_backward(function: Any) -> bool:
    base = torch.autograd.Function
    return function.backward is not base.backward or function.vjp is not base.vjp


def _subclasses(base: Any) -> Iterator[Any]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


def could_have_one() -> bool:
    """Whether any code in this process, torch's own aside, defines a backward."""
    functions = _subclasses(torch.autograd.Function)
    foreign = (f for f in functions if f.__module__ == CUSTOM_OPS or f.__module__.partition(".")[0] not in OURS)
    return any(map(_defines_backward, foreign)) or "torch.utils.cpp_extension" in sys.modules


def has_own(outputs: Iterable[Tensor]) -> bool:
    """Whether the graph behind the outputs has a step that autograd did not derive."""
    waiting: list[Any] = [output.grad_fn for output in outputs]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        seen.add(node)
        if "CppNode" in node.name() or (isinstance(node, BackwardCFunction) and _defines_backward(_function(node))):
            return True
        waiting += [following for following, _ in node.next_functions]
    return False


def _function(node: Any) -> Any:
    return node._forward_cls


def run(
    model: Any, outputs: Mapping[str, Tensor], upstream: Mapping[str, Tensor], roots: dict[str, Tensor], plan: Message
) -> dict[str, Tensor | None]:
    """`plan` names each gradient that is wanted. Those of parameters take the shape of the reference's."""
    held = dict(model.named_parameters(remove_duplicate=False)) if isinstance(model, torch.nn.Module) else {}
    wanted = [entry for entry in plan["parameters"] if entry["own"] in held and held[entry["own"]].requires_grad]
    named = {plan["inputs"][key]: root for key, root in roots.items()} | {e["name"]: held[e["own"]] for e in wanted}
    found = gradients(outputs, upstream, named)
    for entry in wanted:
        if (gradient := found[entry["name"]]) is not None:
            dense = gradient.to_dense()
            found[entry["name"]] = (dense.T if entry["transposed"] else dense).reshape(entry["shape"])
    return found
