"""How often something fails."""

import math

from kernvet.results import Rate

Z_95 = 1.96


def rate(kind: str, count: int, runs: int) -> Rate:
    """With Wilson's interval, which holds at counts near 0."""
    middle, weight = count + Z_95**2 / 2, runs + Z_95**2
    half = Z_95 * math.sqrt(count * (runs - count) / runs + Z_95**2 / 4)
    return Rate(str(kind), count, runs, max(0.0, (middle - half) / weight), min(1.0, (middle + half) / weight))
