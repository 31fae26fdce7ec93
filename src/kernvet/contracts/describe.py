"""Puts a failed score into words and figures."""

import torch
from torch import Tensor

from kernvet.contracts.close import BIAS_Z, MAX_Z, RMS_Z, Score
from kernvet.numerics.envelope import Band
from kernvet.numerics.formats import as_real, finite_part
from kernvet.results import Mismatch


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def worst_index(badness: Tensor) -> tuple[int, ...]:
    rest, index = int(badness.argmax()), []
    for length in reversed(badness.shape):
        rest, position = divmod(rest, length)
        index.append(position)
    return tuple(reversed(index))


def mismatch(name: str, band: Band, actual: Tensor, score: Score, allowance: float) -> Mismatch:
    index, values = worst_index(score.z.abs()), as_real(actual)
    count = f"{int((score.z.abs() > MAX_Z * allowance).sum()):,} of {score.z.numel():,} elements"
    allowed = MAX_Z * allowance * float(band.sigma[index])
    basis = f"{dtype_name(actual.dtype)} rounding of the reference"
    if score.test == "index":
        message = f"{count} repeat an index or point at a score that does not belong there"
        return Mismatch(name, message, index, float(band.exact[index]), float(values[index]))
    if score.test == "finite":
        message = f"{count} differ in being NaN or infinite"
    elif score.z.abs().max() > MAX_Z * allowance:
        message = f"{count} wrong"
    else:
        message = _all_together(band, values, score)
        allowed *= (RMS_Z if score.test == "rms" else BIAS_Z) / MAX_Z
        basis += ", on average"
    basis = "every honest rounding gives this value" if band.discrete and not allowed else basis
    return Mismatch(name, message, index, float(band.exact[index]), float(values[index]), allowed, basis)


def _all_together(band: Band, values: Tensor, score: Score) -> str:
    relative = float(finite_part(values - band.exact).norm() / finite_part(band.exact).norm())
    how = "are larger than rounding explains" if score.test == "rms" else "lean one way"
    return (
        f"no one element is far off, but the errors {how} ({score.value:.1f} times the limit; {relative:.1e} relative)"
    )
