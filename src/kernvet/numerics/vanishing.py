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
OF_A_WEIGHT = f"{GRADIENT}self."
LONGEST_ROW = 256  # beyond it, a row's error in bfloat16 would hide a gradient of ordinary size


def widened(bands: dict[str, "Band"]) -> dict[str, "Band"]:
    gradients = {name: band for name, band in bands.items() if name.startswith(GRADIENT) and band.exact.numel()}
    zero = {name: band for name, band in gradients.items() if (band.exact.abs() <= band.sigma).all()}
    others = {name: band for name, band in gradients.items() if name not in zero}
    return bands | {name: _at_least(band, _sources(name, band, others)) for name, band in zero.items()}


def _sources(name: str, band: "Band", others: dict[str, "Band"]) -> list["Band"]:
    """A weight's gradient is a sum over the batch, and its error is as large as a whole gradient of an input."""
    if name.startswith(OF_A_WEIGHT) or band.exact.dim() < 2:  # it may be such a sum itself
        return list(others.values())
    inputs = (other for called, other in others.items() if not called.startswith(OF_A_WEIGHT))
    return [other for other in inputs if other.exact.dim() > 1 and len(other.exact) == len(band.exact)]


def _at_least(band: "Band", sources: list["Band"]) -> "Band":
    if not sources or not math.isfinite(least := statistics.median_high(map(_row_error, sources))):
        return band
    return replace(band, sigma=band.sigma.clamp(min=least))


def _row_error(band: "Band") -> float:
    terms = min(band.sigma.shape[-1], LONGEST_ROW) if band.sigma.dim() else 1
    return float(band.sigma.median()) * math.sqrt(terms)
