"""What honest rounding does to each family of ops, in whatever order a kernel computes them."""

import cmath
import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.families import Family
from kernvet.numerics.formats import (
    FP16,
    Arithmetic,
    Format,
    any_of,
    finite_part,
    finite_rms,
    is_double,
    is_inexact,
    rounded,
    roundoff,
    smallest_error,
)
from kernvet.numerics.ops import Op
from kernvet.numerics.products import blank_beyond_groups

DITHER = 0.75  # a value moves by up to this many eps before it is rounded: about two roundings in another order
TRUNCATION = 0.4  # eps to either side of its mean: 1/2 at the foot of a binade, and 1/4 at its head

FUNCTION_ERROR = 2.0  # roundoffs on a function's argument, and as many on its result: fast exp, rsqrt and division
WALK = 0.6  # n additions walk WALK * sqrt(n) roundoffs away from their sum
SHORT_SUM = 8  # added to n: even the shortest sum is scaled and converted on its way out
LONGEST_CHAIN = 2**18  # no one accumulator is taken to add more terms than this
EQUAL_TERMS_DRIFT = 1 / 8  # roundoffs an addition: nearly equal terms all lose the same low bits
RAMP = 3 / 8  # of a sum that grows evenly: the mean of the power of two below its partial sums, at most
EVEN = 1 / 2  # terms whose squared mean is this share of their mean square grow a sum evenly; uniform factors have 9/16
UNIT_MARGIN = 1.1  # on what matrix units lose, so that the worst length stays below the limit of the mean
UNIT_SCATTER = 0.3  # of that loss, it differs between elements: by their place in a binade, and how their sum is split
UNIT_WALK = 0.5  # n terms of either sign walk UNIT_WALK * sqrt(n) times one term's loss away
UNIT_BLOCK = 32  # added to n: in the first block, the largest term decides what is cut
FAINT = 1 / 16  # eps of the result: a loss that cannot exceed this is not worth a count of the terms' signs
FP8_EXACT = 256  # products of fp8 have few bits, and lose less while their sum is short of so many of them
PROMOTION = 128  # terms that a short accumulator takes before it is added to a float32 one, in CUTLASS and DeepGEMM
PARTIAL_SUMS = 8  # may be added in the working format, as by the atomics of split-K
ROUNDING = 0.21  # eps: the root mean square of one rounding to nearest
WINOGRAD = 10.0  # walks: the worst element of F(6x6, 3x3), which torch itself may choose, is then at about the limit
WINOGRAD_TERMS = 60  # added to n: the transforms of a tile cost as much as adding so many terms
EXACT_INTEGERS = 2**24  # float32 counts exactly up to here
MASKED = -1e4  # a logit this low can be a mask's constant
FEW = 16  # so few results may all be float32 values by chance


# Random rounding error, drawn from private generators so that the reference's own draws do not move.


def _inexact(value: Tensor, dtype: torch.dtype) -> Tensor | None:
    """1 where the dtype does not hold the value, else 0; None if it holds them all."""
    if value.dtype != dtype and value.numel():
        gap = (rounded(value, dtype) - value).abs()
        if (largest := float(gap.max())) < math.inf:  # arithmetic is several times quicker than a comparison
            return gap.sign_() if largest else None
    inexact = rounded(value, dtype) != value
    return inexact if any_of(inexact) else None


class Noise:
    """The noise of one noisy run. Runs come in pairs, which take opposite sides wherever there are two."""

    def __init__(self, seed: int, run: int) -> None:
        self._seeds = {"own": f"{seed} run {run}", "pair": f"{seed} pair {run // 2}"}
        self._generators: dict[tuple[str, torch.device], torch.Generator] = {}
        self.side = -1.0 if run % 2 else 1.0

    def uniform(self, like: Tensor, stream: str = "own") -> Tensor:
        """Uniform in [-1, 1]."""
        if (stream, like.device) not in self._generators:
            seed = int.from_bytes(hashlib.sha256(self._seeds[stream].encode()).digest()[:7])
            self._generators[stream, like.device] = torch.Generator(like.device).manual_seed(seed)
        draws = torch.empty(
            like.shape, dtype=torch.complex64 if like.is_complex() else torch.float32, device=like.device
        )
        return draws.uniform_(-1, 1, generator=self._generators[stream, like.device])

    def opposed(self, like: Tensor) -> Tensor:
        """Uniform in [-1, 1], and the negative of what the pair's other run draws."""
        return self.side * self.uniform(like, "pair")

    def shake(self, value: Tensor, sigma: Tensor) -> Tensor:
        return torch.addcmul(value, finite_part(sigma), self.uniform(value), value=math.sqrt(3))

    def dither(self, value: Tensor, dtype: torch.dtype) -> Tensor:
        """Prepare a random rounding. What the dtype holds exactly stays put, so moving data adds no noise."""
        if (inexact := _inexact(value, dtype)) is None:
            return value
        size = value.abs().nan_to_num_(0.0, 0.0, 0.0).mul_(inexact)
        return torch.addcmul(value, size, self.uniform(value), value=DITHER * torch.finfo(dtype).eps)

    def through(self, value: Tensor, cheap: Format) -> Tensor:
        """The error of passing a value through a cheaper format, overflow aside."""
        if cheap.dtype is None:  # truncation takes between 0 and 1 eps, so half an eps is common to all elements
            return value * (1 + (TRUNCATION * self.uniform(value).real.double() + self.side / 2) * cheap.eps)
        if value.is_complex():
            return torch.complex(self.through(value.real, cheap), self.through(value.imag, cheap))
        moved = self.dither(value, cheap.dtype)
        if cheap is FP16 and moved is not value:
            moved = moved + self.uniform(value) * finite_part(value).abs().clamp(max=smallest_error(torch.float16))
        return moved


# The rule of each family.


@dataclass(frozen=True)
class Sum:
    """What a rule has found out about an op that sums."""

    sigma: Tensor | None  # None if it counts, which is exact
    chain: float = 0.0  # how many terms an accumulator has added
    unrounded_terms: Tensor | None = None  # the norm of a product's terms, if no operand needed rounding
    drift: Tensor | None = None  # the share of each result that matrix units cut off, all in one direction
    carried: float = 0.0  # the share that they would cut off a large value that the accumulator started from


@dataclass
class Rounding:
    """What a rule works with."""

    noise: Noise
    arithmetic: Arithmetic
    of_products: bool = False  # the op sums the result of a broadcast multiplication: a matrix product in disguise
    of_fp8: bool = False  # both factors are fp8 values, scaled or not
    sum: Sum | None = None  # set by a rule that sums, unless an earlier run has found it

    def unit(self, op: Op) -> float:
        """The roundoff of the steps inside a function."""
        working = self.arithmetic.working
        return working.eps / 2 / FUNCTION_ERROR if working else roundoff(op.dtype)


def walk(terms: float) -> float:
    return WALK * math.sqrt(min(terms, LONGEST_CHAIN))


def _function(op: Op, family: Family, rounding: Rounding) -> list[Tensor]:
    """Shake the argument, then the result; both more where a sum hides inside."""
    name, clean = op.floats[0], op.run()
    x, y = op[name], clean[0]
    selects = not is_double(op.dtype) and not y.is_complex() and _fits_float32(y)
    if selects and (y.numel() > FEW or family is not Family.NORM):
        return clean
    step = FUNCTION_ERROR * rounding.unit(op)
    grown = math.hypot(step, walk(_terms_inside(op, family, clean)) * roundoff(op.dtype))
    reach = (
        x.abs() * ~_is_mask(x, op["dim"]) if family in (Family.SCAN, Family.LOG_SUM) and not x.is_complex() else x.abs()
    )
    moved = rounding.noise.shake(x, reach * (grown if family is Family.NORM else step))
    if op.signature.name in ("binary_cross_entropy", "logit"):  # a probability stays on its side of 1, and 1 is exact
        moved = moved.minimum((1 + x) / 2).maximum(torch.where(x == 1, x, -math.inf)).where(x <= 1, moved)
    shaken = op.but({name: moved}).run()
    for at, (before, after) in enumerate(zip(clean, shaken, strict=True)):
        if is_inexact(before):
            sigma = step * before.abs() + grown if family is Family.LOG_SUM else grown * _size(op, family, before)
            after = after if cmath.isfinite(after.sum().item()) else torch.where(after.isfinite(), after, before)
            shaken[at] = rounding.noise.shake(after, sigma)
    if family in (Family.SCAN, Family.LOG_SUM) and isinstance(op["dim"], int) and y.dim() and y.shape == x.shape:
        common = rounding.noise.uniform(y.narrow(op["dim"], 0, 1)).double() * grown  # a row shares one normaliser
        shaken[0] = shaken[0] + common if family is Family.LOG_SUM else shaken[0] * (1 + common)
    return shaken


def _is_mask(logits: Tensor, axis: int | list[int]) -> Tensor:
    """A mask's constant rounds alike wherever it stands. In a row that is all mask, it is the maximum."""
    if not logits.numel():
        return logits <= MASKED
    largest = logits.amax(axis, keepdim=True)
    return (logits == largest) & low if any_of(low := largest <= MASKED) else low


def _fits_float32(value: Tensor) -> bool:
    return torch.equal(rounded(value, torch.float32), value)


def _terms_inside(op: Op, family: Family, results: list[Tensor]) -> float:
    x = op[op.floats[0]]
    if family in (Family.SCAN, Family.LOG_SUM) and isinstance(op["dim"], int):
        return x.shape[op["dim"]] if x.dim() else 1
    if family is Family.NORM:
        return 1 if op["training"] is False or not results[1].numel() else x.numel() / results[1].numel()
    return (op["target"] if family is Family.LOSS else x).numel() / max(1, results[0].numel())


def _size(op: Op, family: Family, result: Tensor) -> Tensor:
    """What a function's error is relative to."""
    if family is Family.CANCELLING:
        return result.abs() + 1
    return result.abs() + op[op.floats[0]].abs() if family is Family.GATED else result.abs()


def _resample(op: Op, family: Family, rounding: Rounding) -> list[Tensor]:
    """A coordinate is rounded relative to its size, and its error moves weight between neighbours."""
    x = op[op.floats[0]]
    reach = FUNCTION_ERROR * rounding.unit(op) + max(x.shape[2:]) * roundoff(op.dtype)
    return [rounding.noise.shake(y, reach * (y.abs() + finite_rms(x)) / 2) for y in op.run()]


def _linalg(op: Op, family: Family, rounding: Rounding) -> list[Tensor]:
    """Backward error: the exact answer to slightly different operands, then the rounding of the last products."""
    x = op[op.floats[0]]
    length = math.log2(2 + x.numel()) if "fft" in op.signature.name else max(x.shape[-2:])
    reach = math.hypot(FUNCTION_ERROR * rounding.unit(op), walk(length) * roundoff(op.dtype))
    op = _cheapen(op, op.floats, rounding.arithmetic.matmul, rounding.noise)
    results = op.but({name: rounding.noise.shake(op[name], reach * op[name].abs()) for name in op.floats}).run()
    return [
        rounding.noise.shake(y, reach * (y.abs() + finite_rms(y) * (y != 0))) if is_inexact(y) else y for y in results
    ]


def _cheapen(op: Op, names: list[str], cheap: Format | None, noise: Noise) -> Op:
    if cheap is None or is_double(op.dtype):
        return op
    return op.but({name: noise.through(op[name], cheap) for name in names})


def _accumulate(op: Op, family: Family, rounding: Rounding) -> list[Tensor]:
    factors, cheap = _factors(op, family, rounding)
    given, op = op, _cheapen(op, factors, cheap, rounding.noise)
    total, *others = op.run()
    if rounding.sum is None:
        unrounded = family is Family.MATMUL and cheap is not None and all(op[name] is given[name] for name in factors)
        rounding.sum = _sum(op, family, total, rounding, unrounded)
    if rounding.sum.drift is not None:  # to the same side as TF32's truncation, since the two add up
        total = torch.addcmul(total, finite_part(total), rounding.sum.drift, value=rounding.noise.side)
    total = total if rounding.sum.sigma is None else rounding.noise.shake(total, rounding.sum.sigma)
    return [blank_beyond_groups(total, op.args), *others]  # runs that disagree on being finite leave an element free


def _sum(op: Op, family: Family, total: Tensor, rounding: Rounding, unrounded: bool) -> Sum:
    """A sum in any order: a random walk over its partial sums, and a drift where the roundings agree."""
    squares = op.but({name: (op[name] * op[name].conj()) for name in op.floats}).run()[0].abs()
    unit, size = roundoff(op.dtype), total.abs().square()
    working = None if is_double(op.dtype) else rounding.arithmetic.working
    span = _short_span(op, family, rounding)
    coarsest = max(working.eps / 2 if working else 0.0, unit * rounding.arithmetic.units.fp8_term * bool(span))
    if _counts(total, squares, 1 / coarsest if coarsest else EXACT_INTEGERS):
        return Sum(None)
    count = torch.as_tensor(_terms(op, family, total), dtype=torch.float64, device=total.device).clamp(min=1)
    squares = squares / count if family is Family.MEAN else squares
    chain = count.clamp(max=LONGEST_CHAIN)
    equal = count * squares <= size * (1 + (2 * chain * unit) ** 2 + 1e-12)
    variance = WALK**2 * (chain + SHORT_SUM) * (size + squares) + (chain * equal * EQUAL_TERMS_DRIFT).square() * size
    if family is Family.CONV and _suits_winograd(op):  # its error is relative to the neighbours' terms too
        variance += (WINOGRAD * WALK) ** 2 * (chain + WINOGRAD_TERMS) * finite_part(squares).mean((-2, -1), True)
    if working:  # each part is rounded, and so is each running total
        parts = count.clamp(max=PARTIAL_SUMS) - 1
        variance += (ROUNDING * working.eps / unit) ** 2 * parts * (size + squares) / 3
    drift, scatter, carried = _cut_off(op, family, rounding, _Terms(count, size, squares, equal))
    sigma = (variance + scatter).sqrt() * unit
    return Sum(sigma, float(chain.max()), squares.sqrt() if unrounded else None, drift, carried)


# Matrix units cut each term toward zero, so terms of one sign lose in one direction.


@dataclass(frozen=True)
class _Terms:
    count: Tensor
    size: Tensor  # the square of their sum
    squares: Tensor  # the sum of their squares
    equal: Tensor  # each may then lose a whole last place, and not half of one


def _short_span(op: Op, family: Family, rounding: Rounding) -> int:
    """How many terms fp8's short accumulator may take at a time; 0 if the op has none."""
    if family not in (Family.MATMUL, Family.CONV) or is_double(op.dtype) or not rounding.arithmetic.units.fp8_term:
        return 0
    return LONGEST_CHAIN if rounding.arithmetic.unpromoted or op["use_fast_accum"] else PROMOTION * rounding.of_fp8


def _cut_off(op: Op, family: Family, rounding: Rounding, terms: _Terms) -> tuple[Tensor | None, Any, float]:
    """A sum's `drift`, the variance around that in squared roundoffs, and its `carried`."""
    (factors, cheap), span = _factors(op, family, rounding), _short_span(op, family, rounding)
    units, unit, count = rounding.arithmetic.units, roundoff(op.dtype), terms.count
    if not (cheap or rounding.of_fp8) or is_double(op.dtype):
        return None, 0.0, 0.0
    loss, chain = units.fp8_term if span else units.term, count.clamp(max=span or LONGEST_CHAIN)
    net, share = count, chain / count  # how many more terms have one sign than the other
    carried = units.total * float(chain.max())
    if float(chain.max()) * loss * unit > FAINT * torch.finfo(op.dtype).eps:
        signs = {name: op[name].sgn() * (name in factors) for name in op.floats}
        net = finite_part(op.but(signs).run()[0].abs()).minimum(count)
        carried += (units.term if span == PROMOTION else loss) * float(net.mean())
    ramp = RAMP * (chain / FP8_EXACT).clamp(max=1) if span else RAMP
    evenness = finite_part(terms.size / (EVEN * net * terms.squares)).clamp(max=1) * (net > 0)
    level = 1 - (1 - ramp) * evenness  # a few large terms may come first, and the rest then meet the whole sum
    drift = UNIT_MARGIN * level * (loss * net * share * (1 + terms.equal) + units.total * chain)
    walked = UNIT_WALK**2 * (chain + UNIT_BLOCK) + UNIT_SCATTER**2 * share * net.square()
    wandering = (loss**2 * walked + (UNIT_SCATTER * units.total * chain).square()) * terms.squares
    scatter = wandering + (UNIT_SCATTER * drift).square() * terms.size
    return (drift * unit).clamp(max=1), scatter, min(1.0, carried * unit)


def _suits_winograd(op: Op) -> bool:
    dense = all(step == 1 for name in ("stride", "dilation") for step in op[name] or ())
    return dense and "backward" not in op.signature.name and op["weight"].shape[2:] == (3, 3)


def _factors(op: Op, family: Family, rounding: Rounding) -> tuple[list[str], Format | None]:
    """The operands that a matrix unit would take, and the format that it takes them in."""
    if family is Family.CONV:
        return [name for name in op.floats if name != "bias"], rounding.arithmetic.conv
    if family is Family.MATMUL:
        return op.floats[1:3] if "add" in op.signature.name else op.floats[:2], rounding.arithmetic.matmul
    return (op.floats[:1] * 2, rounding.arithmetic.matmul) if rounding.of_products else ([], None)


def _counts(total: Tensor, squares: Tensor, most: float) -> bool:
    whole = not total.is_complex() and torch.equal(total.round(), total) and torch.equal(squares.round(), squares)
    return whole and bool((squares < most).all())


def _terms(op: Op, family: Family, total: Tensor) -> float | Tensor:
    """How many terms each result adds."""
    name = op.signature.name
    if name == "convolution_backward" and op["output_mask"][1]:
        return max(op[side][:, 0].numel() for side in ("grad_output", "input"))
    if family is Family.CONV:
        return op["weight"].numel() / max(1, total.shape[1])
    if family is Family.MATMUL and op["offs"] is not None and op["self"].dim() == op["mat2"].dim():
        return op["offs"].diff(prepend=op["offs"].new_zeros(1))[:, None, None]
    if family is Family.MATMUL:
        return op[op.floats[1 if "add" in name else 0]].shape[-1]
    if family is Family.SCATTER:
        return op.but({n: torch.ones_like(op[n]) for n in op.floats}).run()[0].abs()
    if family is Family.BAG:
        return op["indices"].numel() / max(1, len(total))
    if name == "cumsum":
        return total.shape[op["dim"]] if total.dim() else 1
    return op[op.floats[0]].numel() / max(1, total.numel())


Rule = Callable[[Op, Family, Rounding], list[Tensor]]
_FUNCTIONS = "FUNCTION CANCELLING GATED SCAN LOG_SUM NORM LOSS"
_SUMS = "MATMUL CONV SUM MEAN SCATTER BAG"

# A family without a rule is only rounded to its result's dtype.
RULES: dict[Family, Rule] = {
    **{Family[name]: _function for name in _FUNCTIONS.split()},
    **{Family[name]: _accumulate for name in _SUMS.split()},
    Family.RESAMPLE: _resample,
    Family.LINALG: _linalg,
    Family.AMBIGUOUS: _linalg,
}
