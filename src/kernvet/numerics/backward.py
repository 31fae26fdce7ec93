"""Takes torch's fused backward ops apart, so that each sum and step inside them gets its own noise."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils.weak import WeakIdKeyDictionary

from kernvet.numerics.ops import bind, signature
from kernvet.numerics.shadow import Watcher

aten = torch.ops.aten
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
ROW_TERM = 1.5  # the mean of the two products then has about the error of one of typical size
WHOLE = ("max_pool", "upsample", "nll_loss")  # these only move and scale; their decompositions are slow


class Unfolding(Watcher):
    """Entered inside a shadow mode, which then sees the parts."""

    def __init__(self) -> None:
        super().__init__()
        self._before_relu = WeakIdKeyDictionary()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name, kwargs = signature(func).name, kwargs or {}
        if func.namespace == "prims":
            return func.impl_aten(*args, **kwargs)
        if is_composite(func):  # autograd takes these apart, and the parts of a backward op run below it
            with self:
                return func._op_dk(COMPOSITE, *args, **kwargs)
        if name == "relu":
            before, result = args[0].clone(), func(*args, **kwargs)
            self._before_relu[result.untyped_storage()] = before
            return result
        if name == "threshold_backward":
            return self._gate(**bind(func, args, kwargs))
        if name == "convolution_backward":
            return _convolution(bind(func, args, kwargs))
        parts: Callable[..., Any] | None = (
            _softmax if name == "_softmax_backward_data" else decomposition_table.get(func)
        )
        if "backward" not in name or parts is None or any(word in name for word in WHOLE):
            return func(*args, **kwargs)
        with self:
            return parts(*args, **kwargs)

    def _gate(self, /, grad_output: Tensor, threshold: float, **named: Tensor) -> Tensor:
        """A ReLU saves its result, whose zeros no longer say how near they came to the step."""
        saved = named["self"]
        before = self._before_relu.get(saved.untyped_storage())
        operand = before if before is not None and before.shape == saved.shape else saved
        return grad_output.masked_fill(operand <= threshold, 0)


@cache
def is_composite(func: Any) -> bool:
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, func.name())
    return func.namespace == "aten" and has(COMPOSITE) and not has(torch._C.DispatchKey.CPU)


def _softmax(grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    """Fused attention takes the row term from its rounded output, so the term's error is that of a product of 16-bit
    operands of typical size, however small this row's happen to be. Adding and subtracting that size gives it so.
    """
    wide = torch.promote_types(grad.dtype, torch.float32)
    rows, weights = (torch.atleast_1d(t.to(wide)).movedim(dim, -1) for t in (grad, output))
    typical = ROW_TERM * rows.square().mean(list(range(rows.dim()))[-2:], keepdim=True).sqrt()
    term = (torch.stack([rows + typical, rows - typical], -2) @ weights.unsqueeze(-1)).mean(-2)
    return (weights * (rows - term)).movedim(-1, dim).reshape(grad.shape).to(input_dtype).contiguous()


def _convolution(args: dict[str, Any]) -> tuple[Tensor | None, ...]:
    """One call for each gradient: they are sums of different lengths."""
    grad, wanted = args["grad_output"], args["output_mask"]
    products = (
        aten.convolution_backward.default(**{**args, "output_mask": [at == 0, at == 1, False]})[at]
        if wanted[at]
        else None
        for at in (0, 1)
    )
    return *products, grad.sum([0, *range(2, grad.dim())]) if wanted[2] else None
