"""Fits `atol + rtol * |value|` over the errors that some elements need room for."""

import math

import torch
from torch import Tensor

RTOLS = 24  # tried between the least that any element needs and the most
LOOSEST_RTOL = 0.5  # beyond this a relative tolerance says nothing, and the rest is left to atol
NEAR_BEST = 1.05  # of the pairs this close to the tightest, the most relative one holds best on larger values
SMALLEST_SHARE = 0.1  # of the values: what these need, a value that cancels to zero on another draw needs too
DIGITS = 2


def tightest(sizes: Tensor, needs: Tensor, least_rtol: float, *, crosses_zero: bool) -> tuple[float, float]:
    """The (atol, rtol) that covers every need and allows least on average. Both tensors are flat and finite."""
    least_atol = 0.0
    if crosses_zero:
        small = sizes.kthvalue(math.ceil(len(sizes) * SMALLEST_SHARE)).values
        least_atol = float(needs[sizes <= small].max())
    least_rtol = min(least_rtol, LOOSEST_RTOL)
    most_rtol = float((needs / sizes).nan_to_num(0.0, 0.0).max().clamp(least_rtol, LOOSEST_RTOL))
    rtols = torch.logspace(math.log10(least_rtol), math.log10(most_rtol), RTOLS, dtype=torch.float64).tolist()
    pairs = [(max(least_atol, float((needs - rtol * sizes).max())), rtol) for rtol in map(_rounded_up, rtols)]
    typical = float(sizes.mean())
    best = min(atol + rtol * typical for atol, rtol in pairs)
    atol, rtol = [(atol, rtol) for atol, rtol in pairs if atol + rtol * typical <= NEAR_BEST * best][-1]
    return _rounded_up(atol), rtol


def _rounded_up(value: float) -> float:
    nearest = float(f"{value:.{DIGITS - 1}e}")
    if nearest >= value:
        return nearest
    return float(f"{nearest + 10.0 ** (math.floor(math.log10(nearest)) - DIGITS + 1):.{DIGITS - 1}e}")
