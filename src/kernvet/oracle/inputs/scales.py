"""How far to scale one input: down to where an epsilon matters, and up to the edge of a 16-bit range."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from kernvet.numerics.formats import finite_part
from kernvet.oracle.inputs.roles import LARGEST_HALF, Floor

TRIAL = 4  # halvings that show how an operand follows the input
LEAST_POWER = 0.4  # of the input; a square root has a half
MOST_HALVINGS = 44  # squares stay far inside float32
ALL_HALVINGS = 200  # nothing is left of a float16
NEAR = 16  # epsilons: an operand up to this still shows it
EASINGS = (0, 2, 5, 8)  # doublings fewer, if the reference overflows
LEAST_DOUBLINGS = 4
# Their argument is saturated, or has lost its digits, long before.
STEEP = {"exp", "exp2", "expm1", "sigmoid", "log_sigmoid_forward", "softplus", "sin", "cos", "tan", "polar"}


def halvings(
    given: Sequence[Floor], after: Callable[[int], Sequence[Floor]], tensors: Sequence[Tensor], may_vanish: bool
) -> tuple[int, Floor] | None:
    """How many take the first operand that follows these tensors below its epsilon. `after` calls the reference."""
    if len(tried := after(TRIAL)) != len(given):
        return None
    follows = [
        (at, power)
        for at, (floor, less) in enumerate(zip(given, tried, strict=True))
        if floor.epsilon < floor.size < math.inf and less.size > 0
        if (power := math.log2(floor.size / less.size) / TRIAL) > LEAST_POWER
    ]
    if not follows:
        return None
    at, power = min(follows, key=lambda found: not given[found[0]].stated)
    floor = given[at]
    count = min(MOST_HALVINGS, math.ceil(math.log2(floor.size / floor.epsilon) / power) + floor.stated)
    if any(_peak([t]) / 2**count < torch.finfo(t.dtype).smallest_normal for t in tensors):
        if not (floor.stated and may_vanish):
            return None
        count = ALL_HALVINGS
    reached = after(count)
    return (count, floor) if at < len(reached) and reached[at].size <= NEAR * floor.epsilon else None


def doublings(draws: Sequence[Tensor]) -> list[int]:
    """Best first. A bfloat16 goes just past float16's largest value, since it has the range for that."""
    if not (peak := _peak(draws)):
        return []
    most = math.floor(math.log2(LARGEST_HALF / peak)) + 2 * (draws[0].dtype == torch.bfloat16)
    return [most - fewer for fewer in EASINGS if most - fewer >= LEAST_DOUBLINGS]


def _peak(tensors: Iterable[Tensor]) -> float:
    return max(float(finite_part(tensor.detach().abs()).max()) for tensor in tensors)
