"""Arithmetic that numpy lacks."""

from collections.abc import Callable

import numpy as np
import torch

from kernvet.runtime.interpreter import costs
from kernvet.runtime.interpreter.device import device

_SPLITTER = 2.0**27 + 1  # cuts a float64 into halves whose products are exact


def from_torch(name: str) -> Callable[[np.ndarray], np.ndarray]:
    """A function of torch.special on arrays, hidden from whatever modes the caller has entered."""

    def function(values: np.ndarray) -> np.ndarray:
        device.ticks += costs.CHECKED_OP + values.size * costs.SPECIAL_ELEMENT
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return getattr(torch.special, name)(torch.from_numpy(values.astype(np.float64))).numpy()

    return function


def fma(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """x * y + z in float64, with the product unrounded."""
    product = x.astype(np.float64) * y
    total = product + z
    if x.dtype != np.float64:
        return total
    (x_high, x_low), (y_high, y_low) = _halves(x), _halves(y)
    product_error = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    absorbed = total - product
    correction = (product - (total - absorbed)) + (z - absorbed) + product_error
    return np.where(np.isfinite(correction), total + correction, total)


def _halves(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaled = values * _SPLITTER
    high = scaled - (scaled - values)
    return high, values - high


def high_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The upper half of the double-width product of two integers."""
    wide = object if a.itemsize == 8 else f"{a.dtype.kind}8"
    return ((a.astype(wide) * b.astype(wide)) >> (8 * a.itemsize)).astype(a.dtype)
