"""Guesses a shortcut's error at the given sizes from two smaller ones. A guess can only make a result unsure."""

import math

FAR_OUT = 1000.0  # times the tolerance: a shortcut that far off is not followed to other sizes
STEADY = 1.5  # an error that changes by less between two sizes has no trend: draws differ as much
LARGEST_EXPONENT = 200.0  # short of overflow


def projected(share: float, small: float, large: float, reach: float) -> float | None:
    """After `reach` further steps like that from `small` to `large`. None if there is no trend."""
    if not all(0 < error < math.inf for error in (small, large)):
        return None
    step = math.log(large / small)
    return share * math.exp(min(step * reach, LARGEST_EXPONENT)) if abs(step) > math.log(STEADY) else None
