"""Taps on a model's submodules: what goes into each, and what comes out."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.tensors.transport import is_plain

TAP = "tap "  # starts the name of one, as an output
MOST_CALLS = 4  # of one submodule, as of an activation used again; a recurrent cell's later ones go untapped


def submodules(model: Any) -> dict[str, nn.Module]:
    found = model.named_modules() if isinstance(model, nn.Module) else ()
    return {name: part for name, part in found if name and not isinstance(part, torch.jit.ScriptModule)}


def read_tap(tap: str) -> tuple[str, str]:
    """Its side, "in" or "out", and its submodule."""
    side, _, name = tap.removeprefix(TAP).split(" ", 2)
    return side, name


@contextmanager
def tapped(
    model: Any, names: Collection[str], forced: Mapping[str, Tensor] | None = None
) -> Iterator[dict[str, Tensor]]:
    """Yields the copies, in order of time. The model then goes on from the `forced` values in their place.

    What a submodule writes into a forced input, as an activation in place does, reaches its caller's tensor too.
    """
    taps, calls, lent = dict[str, Tensor](), Counter[tuple[str, str]](), dict[str, tuple[Tensor, Tensor, int]]()

    def tap(side: str, name: str, *handed: Any) -> Any:
        value = handed[-1]  # of a hook's: the module, its arguments, and after the call its result
        first = value[0] if type(value) is tuple and value else value
        calls[side, name] += 1
        if side == "out" and name in lent:
            callers, given, version = lent.pop(name)
            if given._version != version:
                callers.copy_(given)
        if not (is_plain(first) and first.is_floating_point()) or calls[side, name] > MOST_CALLS:
            return None
        taps[key := f"{TAP}{side} {calls[side, name]} {name}"] = first.clone()
        if key not in (forced or {}):
            return None
        other = torch.empty_like(first).copy_((forced or {})[key])
        if side == "in":
            lent[name] = first, other, other._version
        return (other, *value[1:]) if type(value) is tuple else other

    with ExitStack() as hooks:
        for name, part in submodules(model).items():
            if name in names:
                hooks.enter_context(part.register_forward_pre_hook(partial(tap, "in", name)))
                hooks.enter_context(part.register_forward_hook(partial(tap, "out", name)))
        yield taps
