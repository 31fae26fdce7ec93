"""Runs a model in other arithmetic that is as honest as torch's own: a candidate that no check may reject.

with Decomposed():
    model(x)

Norms, softmaxes, losses and most activations take torch's decompositions. Attention and recurrent layers come apart.
Matrix products, convolutions and sums add their terms in parts, last part first. It needs nothing of kernvet.
"""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
PARTS = 3
TORCHS_OWN = """native_batch_norm native_group_norm native_layer_norm _softmax _log_softmax _safe_softmax logsumexp gelu
    mish hardswish hardsigmoid hardtanh leaky_relu elu softplus smooth_l1_loss mse_loss nll_loss_forward
    linalg_vector_norm addmm mv""".split()  # noqa: SIM905


def _in_parts(terms: Callable[..., Tensor], *operands: tuple[Tensor, int]) -> Tensor:
    """Each operand is a tensor and the axis that is summed over."""
    first, *rest = reversed(list(zip(*(tensor.chunk(PARTS, axis) for tensor, axis in operands), strict=True)))
    return sum((terms(*part) for part in rest), terms(*first))


def _product(left: Tensor, right: Tensor) -> Tensor:
    return _in_parts(torch.matmul, (left, -1), (right, -2))


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *geometry: Any) -> Tensor:
    def terms(x: Tensor, weight: Tensor) -> Tensor:
        return aten.convolution(x, weight, None, *geometry)

    transposed, groups = geometry[3], geometry[5]
    if groups == 1 and x.shape[1] > 1:
        total = _in_parts(terms, (x, 1), (weight, 0 if transposed else 1))
    else:  # by alternate taps, since a group may have one channel
        odd = weight * (torch.arange(weight.numel(), device=x.device).view(weight.shape) % 2)
        total = terms(x, odd) + terms(x, weight - odd)
    return total if bias is None else total + bias.view(-1, *[1] * (total.dim() - 2))


def _sum(x: Tensor, dim: list[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return _in_parts(lambda part: part.sum(dim, keepdim, dtype=dtype), (x, dim[0] if dim else 0))


def _mean(x: Tensor, dim: list[int] | None = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    total = _sum(x, dim, keepdim, dtype)
    return total * (total.numel() / x.numel())


OURS = {
    aten.mm.default: _product,
    aten.bmm.default: _product,
    aten.convolution.default: _convolution,
    aten.sum.default: _sum,
    aten.sum.dim_IntList: _sum,
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten.sigmoid.default: lambda x: 1 / (1 + (-x).exp()),
    aten.silu.default: lambda x: x / (1 + (-x).exp()),
    aten.tanh.default: lambda x: 2 / (1 + (-2 * x).exp()) - 1,
}


class Decomposed(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else the first op imports the compiler, which takes seconds

    def __enter__(self) -> "Decomposed":
        self._unfused = ExitStack()
        self._unfused.enter_context(sdpa_kernel(SDPBackend.MATH))
        self._unfused.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
        torch.backends.mkldnn.enabled = False
        return super().__enter__()

    def __exit__(self, *raised: Any) -> None:
        super().__exit__(*raised)
        self._unfused.close()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func.namespace == "prims":
            return func.impl_aten(*args, **kwargs)
        if func in OURS and args[0].dtype == torch.float32 and args[0].dim() and args[0].numel():
            return OURS[func](*args, **kwargs)
        if func.overloadpacket.__name__ in TORCHS_OWN and func in decomposition_table:
            with Decomposed():  # the wrappers are for `out=` and for casts, and they too import the compiler
                return inspect.unwrap(decomposition_table[func])(*args, **kwargs)
        return func(*args, **kwargs)
