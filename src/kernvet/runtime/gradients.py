"""The backward pass, as both sides run it."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from kernvet.runtime.trees import leaves


def tracked(
    tensors: Mapping[str, Tensor], wanted: Collection[str], written: Collection[str]
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The tensors to call with, and the leaves behind the `wanted` ones. A leaf cannot be written in place."""
    roots = {key: tensor.detach().requires_grad_(key in wanted) for key, tensor in tensors.items()}
    arguments = {key: root.clone() if key in written and key in wanted else root for key, root in roots.items()}
    return arguments, {key: roots[key] for key in wanted}


def differentiable(returned: Any, root: str) -> dict[str, Tensor]:
    return {path: leaf for path, leaf in leaves(returned, root) if isinstance(leaf, Tensor) and leaf.requires_grad}


def gradients(
    outputs: Mapping[str, Tensor], upstream: Mapping[str, Tensor], roots: Mapping[str, Tensor]
) -> dict[str, Tensor | None]:
    """None for each root that no output leads back to."""
    fed = [path for path, given in upstream.items() if path in outputs and outputs[path].shape == given.shape]
    if not fed or not roots:
        return dict.fromkeys(roots)
    end = _Feed.apply([upstream[path] for path in fed], *(outputs[path] for path in fed))
    return dict(zip(roots, torch.autograd.grad(end, list(roots.values()), allow_unused=True), strict=True))


class _Feed(torch.autograd.Function):
    """Hands each output its upstream gradient as it is. Passing those to `grad` would import sympy, for a second."""

    @staticmethod
    def forward(ctx: Any, upstream: list[Tensor], *outputs: Tensor) -> Tensor:
        ctx.upstream = upstream
        return torch.zeros((), device="cpu")

    @staticmethod
    def backward(ctx: Any, *ignored: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.upstream
