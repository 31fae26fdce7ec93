"""A gradient that is zero throughout, such as that of a decay with nothing to decay.

The reference gets there without rounding, or by cancelling terms of its own. A kernel may cancel larger ones: sums over
rows of its other gradients. So the band is at least as wide as those make it.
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
    zero = [name for name, band in gradients.items() if (band.exact.abs() <= band.sigma).all()]
    errors = [_row_error(band) for name, band in gradients.items() if zero and name not in zero]
    if not errors or not math.isfinite(least := statistics.median_high(errors)):
        return bands
    return bands | {name: replace(bands[name], sigma=bands[name].sigma.clamp(min=least)) for name in zero}


def _row_error(band: "Band") -> float:
    terms = min(band.sigma.shape[-1], LONGEST_ROW) if band.sigma.dim() else 1
    return float(band.sigma.median()) * math.sqrt(terms)
