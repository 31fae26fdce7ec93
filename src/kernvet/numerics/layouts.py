"""Lets a shadow run pass through sparse, mkldnn and quantized tensors, whose memory it cannot follow.

Each that a run makes has a dense twin, which stands for it in the ops that mean the same on both.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from kernvet.numerics.ops import bind, signature

CONVERSIONS = {"to_mkldnn", "_to_sparse", *(f"_to_sparse_{form}" for form in ("csr", "csc", "bsr", "bsc"))}
QUANTIZERS = {"quantize_per_tensor", "quantize_per_channel"}
FROM_COORDINATES, FROM_COMPRESSED = "_sparse_coo_tensor_with_dims_and_tensors", "sparse_compressed_tensor"
MAKERS = {*CONVERSIONS, *QUANTIZERS, FROM_COORDINATES, FROM_COMPRESSED}
COPIES = {"_coalesce", "clone", "detach", "alias"}
READERS = {"_to_dense", "dequantize"}
QUERIES = {"is_coalesced", "_nnz", "sparse_dim", "dense_dim"}
# With the pointwise ops, those for which an element that is not stored is a zero. For a sparse softmax it is not.
AS_IF_DENSE = {"t", "transpose", "_to_copy", "mm", "addmm", "_sparse_addmm", "mv"}


class Twins:
    def __init__(self) -> None:
        self._dense = WeakIdKeyDictionary()

    def concern(self, name: str, args: tuple[Any, ...]) -> bool:
        return name in MAKERS or bool(self._dense and any(map(self._has_twin, args)))

    def dispatch(self, shadow: AbstractContextManager[Any], func: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        name, named = signature(func).name, bind(func, args, kwargs)
        if name not in MAKERS | COPIES | READERS | QUERIES and not _is_as_if_dense(func, args):
            raise NotImplementedError(f"{func.overloadpacket} is not followed on a tensor that is not dense")
        made = func(*args, **(kwargs or {}))
        if name in QUERIES:
            return made
        slots = _slots(func, named) if name == FROM_COMPRESSED else None
        with shadow:
            twin = self._twin(func, named) if slots is None else _gathered(named["values"], slots)
            if made.layout == torch.strided and not made.is_quantized:
                return twin.to(made.dtype, copy=True)
        self._dense[made] = twin
        return made

    def _has_twin(self, value: Any) -> bool:
        return isinstance(value, Tensor) and value in self._dense

    def _twin(self, func: Any, named: dict[str, Any]) -> Tensor:
        name = signature(func).name
        if name == FROM_COORDINATES:
            values = named["values"]
            return values.new_zeros(named["size"]).index_put(tuple(named["indices"]), values, accumulate=True)
        named = {key: self._dense[value] if self._has_twin(value) else value for key, value in named.items()}
        if name in QUANTIZERS:
            return _quantized(named["self"], named)
        if name in CONVERSIONS | COPIES | READERS:
            return named["self"].clone()
        func = torch.ops.aten.addmm.default if name == "_sparse_addmm" else func
        return func(**{key: value for key, value in named.items() if key != "layout"})


def _is_as_if_dense(func: Any, args: tuple[Any, ...]) -> bool:
    known = signature(func)
    if known.written or any(isinstance(value, Tensor) and value.is_quantized for value in args):
        return False
    return known.name in AS_IF_DENSE or torch.Tag.pointwise in func.tags


def _slots(func: Any, named: dict[str, Any]) -> Tensor:
    """For each element of a compressed tensor, which of its values it is, counted from 1; or 0."""
    values = named["values"]
    numbers = torch.arange(1, values.numel() + 1, device=values.device).view(values.shape)
    return func(**named | {"values": numbers, "dtype": numbers.dtype}).to_dense()


def _gathered(values: Tensor, slots: Tensor) -> Tensor:
    return torch.cat([values.new_zeros(1), values.flatten()])[slots]


def _quantized(values: Tensor, named: dict[str, Any]) -> Tensor:
    scale, zero = named.get("scale"), named.get("zero_point")
    if scale is None:
        shape = [-1 if axis == named["axis"] % values.dim() else 1 for axis in range(values.dim())]
        scale, zero = named["scales"].to(values.dtype).reshape(shape), named["zero_points"].reshape(shape)
    codes = torch.iinfo(named["dtype"])
    return (((values / scale).round() + zero).clamp(codes.min, codes.max) - zero) * scale
