"""Whether an error looks like rounding. A small slip of logic, such as n - 1 for n, also fits a cheaper arithmetic."""

import torch
from torch import Tensor

from kernvet.numerics.envelope import Band
from kernvet.numerics.formats import TF32, Format, as_real, finite_part

BINS = 16  # ranges of the exact value, within each of which rounding errors average out
LEAST_IN_BIN = 8  # elements: the mean of fewer would take much of the noise with it
NOISY_SHARE = 0.5  # of the error's energy, at least this much is left when each bin's mean is taken away
LEAST_Z = 0.05  # an error much smaller than the format gives is something else
LEAST_TRUNCATION = 0.2  # eps: truncating two operands shrinks a product by about 0.7 eps


def looks_rounded(band: Band, actual: Tensor, cheap: Format) -> bool:
    exact = finite_part(band.exact).flatten()
    error = finite_part(as_real(actual) - band.exact).flatten()
    if band.discrete or len(exact) < LEAST_IN_BIN or not error.any():
        return True  # nothing speaks against it
    if cheap is TF32 and -float(error @ exact) > LEAST_TRUNCATION * cheap.eps * float(exact @ exact):
        return True
    z = (error / band.sigma.flatten())[exact.argsort()]
    if z.square().mean().sqrt() < LEAST_Z:
        return False
    bins = z.tensor_split(max(1, min(BINS, len(z) // LEAST_IN_BIN)))
    left = torch.cat([part - part.mean() for part in bins])
    return float(left @ left) >= NOISY_SHARE * float(z @ z)
