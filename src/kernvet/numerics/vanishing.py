"""A gradient that is zero throughout, such as that of a decay with nothing to decay.

The reference gets there without rounding. A kernel may get there by cancelling sums over rows of its other gradients,
so the band is taken from those.
"""

import math
import statistics
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernvet.numerics.envelope import Band

GRADIENT = "gradient of "  # starts the name of each
LONGEST_ROW = 256  # beyond it, a row's error in bfloat16 would hide a gradient of ordinary size


def widened(bands: dict[str, "Band"]) -> dict[str, "Band"]:
    gradients = {name: band for name, band in bands.items() if name.startswith(GRADIENT) and band.exact.numel()}
    zero = [name for name, band in gradients.items() if not band.exact.any()]
    errors = [_row_error(band) for name, band in gradients.items() if zero and name not in zero]
    if not errors or not math.isfinite(least := statistics.median_high(errors)):
        return bands
    return bands | {name: replace(bands[name], sigma=bands[name].sigma.clamp(min=least)) for name in zero}


def _row_error(band: "Band") -> float:
    terms = min(band.sigma.shape[-1], LONGEST_ROW) if band.sigma.dim() else 1
    return float(band.sigma.median()) * math.sqrt(terms)
