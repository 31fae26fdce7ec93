"""Triton's own type checker and promotion rules, driving our builder."""

from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic

from kernvet.runtime.interpreter.builder import Builder
from kernvet.runtime.interpreter.values import as_tensor, plain, tensor


class _Semantic(TritonSemantic):
    """Shortcuts for the steps that most operations begin with, which Triton spends building type objects."""

    def to_tensor(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        converted = as_tensor(plain(x))
        return converted if type(converted) is tl.tensor else super().to_tensor(x, *args, **kwargs)

    def broadcast_impl_value(self, lhs: tl.tensor, rhs: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
        if not lhs.type.is_block() and not rhs.type.is_block():
            return lhs, rhs
        left, right = lhs.handle.data, rhs.handle.data
        shape = left.shape if left.shape == right.shape else np.broadcast(left, right).shape
        return _spread(lhs, shape), _spread(rhs, shape)


def _spread(value: tl.tensor, shape: tuple[int, ...]) -> tl.tensor:
    data = value.handle.data
    if data.shape == shape and value.type.is_block():
        return value
    spread = np.empty(shape, data.dtype)
    spread[...] = data
    return tensor(spread, value.handle.dtype)


semantic = _Semantic(Builder())
