"""Everything that a model holds between calls."""

import hashlib
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.numerics.formats import is_inexact
from kernvet.runtime.parcels import is_plain

DEEPEST = 3  # levels of plain lists, dicts and objects that are searched for tensors
_TORCHS_OWN = {*vars(nn.Module()), "_flat_weights", "_flat_weight_refs", "_flat_weights_names", "_all_weights"}


def holdings(
    model: Any, prefix: str = "", depth: int = 0, seen: set[int] | None = None
) -> Iterator[tuple[str, str, Any]]:
    """The name, role and value of each tensor and each plain value, registered or not."""
    seen = set() if seen is None else seen
    if id(model) in seen or depth > DEEPEST:
        return
    seen.add(id(model))
    for name, role, value in _members(model):
        if isinstance(value, Tensor | int | float | str | None):
            yield f"{prefix}{name}", role, value
        else:
            yield from holdings(value, f"{prefix}{name}.", 0 if isinstance(value, nn.Module) else depth + 1, seen)


def _members(owner: Any) -> Iterator[tuple[Any, str, Any]]:
    if isinstance(owner, nn.Module):
        yield from ((name, "parameter", value) for name, value in owner._parameters.items())
        yield from ((name, "buffer", value) for name, value in owner._buffers.items())
        yield from ((name, "attribute", value) for name, value in owner._modules.items())
    if isinstance(owner, torch.jit.ScriptModule):
        return
    if isinstance(owner, dict | list | tuple | deque):
        yield from ((k, "attribute", v) for k, v in (owner.items() if isinstance(owner, dict) else enumerate(owner)))
    elif isinstance(owner, nn.Module) or type(owner).__module__.startswith("kernvet_"):  # the user's own classes
        yield from ((k, "attribute", v) for k, v in getattr(owner, "__dict__", {}).items() if k not in _TORCHS_OWN)


def tensors(model: Any) -> dict[str, Tensor]:
    return {name: value.detach() for name, _, value in holdings(model) if is_plain(value)}


def digest(tensor: Tensor) -> str:
    values = tensor.detach().resolve_conj().cpu()
    values = values.float() if is_inexact(values) and values.element_size() < 4 else values
    flat = values.resolve_neg().contiguous().as_strided((values.numel(),), (1,))  # a lone element may have any stride
    return hashlib.sha256(flat.view(torch.uint8).numpy().data).hexdigest()[:32]


def fingerprint(model: Any) -> dict[str, str]:
    return {name: digest(value) if is_plain(value) else repr(value) for name, _, value in holdings(model)}


def saved(model: Any) -> dict[str, Tensor]:
    """What a checkpoint of the model would hold."""
    held = model.state_dict() if isinstance(model, nn.Module) else {}
    return {name: value for name, value in held.items() if is_plain(value)}


def left_behind(
    model: Any, states: Mapping[str, str], inputs: Mapping[str, Tensor], effects: Mapping[str, str]
) -> dict[str, Tensor]:
    """The saved tensors that `states` names and the inputs that `effects` names, each under its new name."""
    held = saved(model) if states else {}
    return {new: held[name] for name, new in states.items() if name in held} | {
        new: inputs[name] for name, new in effects.items()
    }
