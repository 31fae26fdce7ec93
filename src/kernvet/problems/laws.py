"""Whether a tensor looks like independent draws of a normal or a uniform law. In doubt it does not."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from kernvet.numerics.formats import as_real, is_inexact

LEAST_ELEMENTS = 32  # fewer could be anything
KOLMOGOROV = 1.6  # over sqrt(elements): the farthest that a sample's distribution lies from the law fitted to it
CHANCE = 5.0  # standard errors that a statistic of independent draws does not reach
DOUBT = 3.0  # and that it seldom reaches: a small mask has too few elements to show more
ALIKE = 0.02  # slices whose statistic varies less than this share of what chance gives were normalised
LEAST_DISTINCT = 0.7  # of the distinct values that a fresh draw has
ROUNDED = 2  # eps: this near to a round figure, a norm was made so
NORM_EPSILON = 2e-5  # what the epsilon of a normalisation leaves
FEW_ROWS = 8  # so many do not share their largest value by chance
LEAST_ROW = 8  # shorter rows can repeat by chance
TWINS = 0.9  # the share of elements that equal their mirror image, but for the sign


@dataclass(frozen=True)
class Law:
    """Uniform if it has no `std`. Draws stay between the sample's own extremes, which a kernel may have been told."""

    low: float
    high: float
    mean: float = 0.0
    std: float = 0.0
    whole: bool = False

    def cdf(self, values: Tensor) -> Tensor:
        if self.std:
            return torch.special.ndtr((values - self.mean) / self.std)
        return (values - self.low) / (self.high - self.low)

    def draw(self, shape: tuple[int, ...], seed: int) -> Tensor:
        first, last = self.cdf(torch.tensor([self.low, self.high], dtype=torch.float64, device="cpu")).tolist()
        shares = torch.rand(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64, device="cpu")
        if not self.std:
            values = self.low + (self.high - self.low) * shares
            return values.floor() if self.whole else values
        return (self.mean + self.std * torch.special.ndtri(first + (last - first) * shares)).clamp(self.low, self.high)


def law_of(tensor: Tensor) -> Law | None:
    if not tensor.is_floating_point() or tensor.element_size() < 2 or tensor.numel() < LEAST_ELEMENTS:
        return None
    values, eps = tensor.detach().double().squeeze(), torch.finfo(tensor.dtype).eps
    if not values.isfinite().all() or values.min() == values.max() or torch.equal(values.round(), values):
        return None
    law = _fitted(values, eps)
    if law is None or _is_unit(values, eps) or _is_patterned((values - values.mean()) / values.std()):
        return None
    if any(_unlike_chance(rows, law, eps) for rows in _slicings(values)):
        return None
    distinct = len(law.draw(tuple(values.shape), 0).to(tensor.dtype).unique())
    return law if len(values.unique()) >= LEAST_DISTINCT * distinct else None


def any_law(tensor: Tensor) -> Law:
    """For one that may take any values: floats of both signs and of its size, or integers within its own range."""
    values = as_real(tensor.detach()).nan_to_num(0, 0, 0)
    if not is_inexact(tensor):
        return Law(float(values.min()), float(values.max()) + 1, whole=True)
    size = float(values.square().mean().sqrt()) or 1.0
    reach = min(CHANCE * size, torch.finfo(tensor.dtype).max)
    return Law(-reach, reach, 0.0, size)


def is_tossed(mask: Tensor, others: Iterable[Tensor]) -> bool:
    """Whether a boolean tensor looks like tosses of one coin, which none of the `others` decided."""
    tosses = mask.double().squeeze()
    if tosses.numel() < 2 * LEAST_ELEMENTS or not tosses.std():
        return False
    z, reach = (tosses - tosses.mean()) / tosses.std(), DOUBT * math.sqrt(tosses.numel())
    alike = [t.detach().double().squeeze() for t in others if t.squeeze().shape == z.shape and not t.is_complex()]
    sources = [form - form.mean() for t in alike for form in (t, t.abs(), (t == 0).double())]
    if _is_patterned(z, DOUBT) or any(abs(float((z * form).sum())) > reach * float(form.std()) for form in sources):
        return False
    for rows in _slicings(z):  # a fixed count, or a row or a column that is always set
        share = float(rows.sum(1).var()) / rows.shape[1]
        fixed = rows.shape[1] >= LEAST_ROW and (rows.amax(1) == rows.amin(1))[[0, -1]].any()
        if fixed or not ALIKE**2 < share < 1 + 2 * DOUBT * math.sqrt(2 / (len(rows) - 1)):
            return False
    return True


def _fitted(values: Tensor, eps: float) -> Law | None:
    ordered, count = values.flatten().sort().values, values.numel()
    low, high, mean, std = float(ordered[0]), float(ordered[-1]), float(values.mean()), float(values.std())
    outlier = max(high - mean, mean - low) > std * (math.sqrt(2 * math.log(count)) + CHANCE / 2)
    laws = [Law(low, high), *([] if outlier else [Law(low, high, mean, std)])]
    ranks = (torch.arange(count, dtype=torch.float64, device="cpu") + 1 / 2) / count
    distance, law = min(((float((law.cdf(ordered) - ranks).abs().max()), law) for law in laws), key=lambda p: p[0])
    return law if distance <= KOLMOGOROV / math.sqrt(count) + eps * max(abs(low), abs(high)) / (high - low) else None


def _is_unit(values: Tensor, eps: float) -> bool:
    """Normalised as a whole: to a sum, a length or a deviation of one, or to a mean of zero."""
    near = ROUNDED * eps / math.sqrt(values.numel())
    deviations = [values.std(), values.std(correction=0)]
    deviations += [values.square().mean().sqrt()] if values.min() < 0 else []  # weights near one have this by chance
    if any(abs(float(figure) - 1) <= ROUNDED * eps for figure in (values.abs().sum(), values.norm())):
        return True
    centred = abs(float(values.mean())) <= near * float(values.std())
    return centred or any(abs(float(d) - 1) <= max(near, NORM_EPSILON) for d in deviations)


def _is_patterned(z: Tensor, chance: float = CHANCE) -> bool:
    """Neighbours or mirror images go together."""
    pairs = [(z.narrow(axis, 0, n - 1), z.narrow(axis, 1, n - 1)) for axis, n in enumerate(z.shape)]
    squares = (axes for axes in itertools.combinations(range(z.dim()), 2) if z.shape[axes[0]] == z.shape[axes[1]])
    return any(abs(float((a * b).sum())) > chance * math.sqrt(a.numel()) for a, b in pairs) or any(
        _mirrored(z.movedim(axes, (-2, -1)), chance) for axes in squares
    )


def _mirrored(z: Tensor, chance: float) -> bool:
    diagonal, products = z.diagonal(dim1=-2, dim2=-1), (z * z.mT).triu(1)
    twins = float((z.abs() == z.mT.abs()).double().mean()) > TWINS
    apart = abs(float(diagonal.sum())) > chance * math.sqrt(diagonal.numel())
    return twins or apart or abs(float(products.sum())) > chance * math.sqrt(z.numel() / 2)


def _slicings(values: Tensor) -> list[Tensor]:
    along = [values.movedim(axis, -1).reshape(-1, n) for axis, n in enumerate(values.shape) if n < values.numel()]
    return along + [values.flatten(axis).flatten(0, -2) for axis in range(1, values.dim() - 1)]


def _unlike_chance(rows: Tensor, law: Law, eps: float) -> bool:
    """The rows are sorted or repeated, or their sums, lengths or peaks are more or less alike than chance leaves."""
    (count, length), peaks = rows.shape, rows.abs().amax(1)
    if (rows.diff() >= 0).all() or (rows.diff() <= 0).all():
        return True
    if length >= LEAST_ROW and len(rows.unique(dim=0)) < count:
        return True
    # A uniform law has a last value, and a few coarse peaks can be equal by chance.
    peaks_can_differ = length * eps < 1 or (law.std and count >= FEW_ROWS)
    if peaks_can_differ and peaks.std() < ALIKE * rows.std() / length:
        return True
    shares = [float(v.sum(1).var() / (length * v.var())) for v in (rows, rows.square())]
    room = 1 + 2 * CHANCE * math.sqrt(2 / (count - 1))
    return any(not max(ALIKE**2, 2 - room) < share < room for share in shares)
