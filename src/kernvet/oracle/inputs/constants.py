"""Other values for an input that has one value throughout, such as ones for a weight.

They stay near it and on its side of zero, so that a variance, a decay or a log-gate still is one.
"""

from collections.abc import Collection

import torch
from torch import Tensor

from kernvet.numerics.formats import is_discrete
from kernvet.oracle.inputs.floats import NEARLY_ONE
from kernvet.oracle.inputs.integers import Use
from kernvet.oracle.inputs.roles import SOFTMAXES, Reach, Role

FARTHEST = 1 / 4  # of the value, or of 1 if that is 0
MASKED = -1e4  # a finite stand-in: nothing says that zeros may become infinite
OF_NUMBERS = {"div", "reciprocal", "pow", "sqrt", "rsqrt", "exp", "cumprod"}
OF_COUNTS = {"pow", "_local_scalar_dense"}  # a whole number that goes there may be a step's, and stays whole
MOST_MASKINGS = 4  # a factor of more products is a recurrence's gate


def value_of(tensor: Tensor) -> float | None:
    """If all of its elements have the same finite one."""
    if not tensor.numel() or tensor.is_complex() or (tensor.is_floating_point() and is_discrete(tensor.dtype)):
        return None
    first = tensor.detach()[(0,) * tensor.dim()]
    return float(first) if first.isfinite() and (tensor == first).all() else None


def is_mask(tensor: Tensor, value: float, role: Role) -> bool:
    """Whether a kernel may take it for true or false. Ones that multiply may be either, and 0 and 1 suit both."""
    if tensor.dtype == torch.bool or (value in (0, 1) and role.tested):
        return True
    if value != 1 or tensor.numel() < 2 or role.recurs or role.meets(OF_NUMBERS):
        return False
    hides_scores = role.meets({"rsub", "sub", "log"}) and role.meets(SOFTMAXES, Reach.MIXED)
    return hides_scores or role.meets({"sum"}) or (0 < role.products <= MOST_MASKINGS and not role.scales)


def levels(tensor: Tensor, value: float, role: Role) -> tuple[float, float] | None:
    """Its two values as a mask, if it can be one."""
    if is_mask(tensor, value, role):
        return 0, 1
    added = value == 0 and tensor.is_floating_point() and role.meets({"add"}) and not role.products
    return (MASKED, 0) if added and role.meets(SOFTMAXES, Reach.MIXED) else None


def moved(tensor: Tensor, value: float, role: Role, others: Collection[float], turned: bool) -> Tensor:
    """It does not pass the value of any of the `others`, as an upper bound must not. `turned` is for zeros."""
    if value.is_integer() and value > 1:  # a step, a zero point, or the end of a range
        return tensor.detach() - (torch.randint(2, tensor.shape, device="cpu") if tensor.numel() > 1 else 1)
    if tensor.numel() == 1 and value.is_integer() and role.meets(OF_COUNTS):
        return tensor.detach() + 1
    shares = (1 + 3 * torch.rand(tensor.shape, dtype=torch.float64, device="cpu")) / 4
    if not value:
        downwards = role.meets({"exp"}, Reach.FAR) or role.meets(SOFTMAXES, Reach.MIXED)
        sign = -1 if downwards != turned else 1
        return sign * shares * min([FARTHEST, *(abs(other) / 2 for other in others if other * sign > 0)])
    new = value * (1 - shares * min([FARTHEST, *(1 - other / value for other in others if 0 < other / value < 1)]))
    is_distribution = tensor.dim() and tensor.shape[-1] > 1 and abs(value * tensor.shape[-1] - 1) < NEARLY_ONE
    return new / new.sum(-1, keepdim=True) if is_distribution else new


def stepped(tensor: Tensor, value: int, use: Use, lengths: Collection[int]) -> Tensor | None:
    """For integers. Sizes that add up to one of the `lengths` of the inputs' axes must go on doing so."""
    kinds = use.kinds - {"test"}
    if tensor.numel() < 2 or value < 0:
        return None
    if kinds == {"index"} and use.bound:  # in order, as they were
        top = min(use.bound, torch.iinfo(tensor.dtype).max)
        return torch.randint(top, (tensor.numel(),), device="cpu").sort().values.view(tensor.shape)
    if "count" in kinds and "index" not in kinds and value > 2 and value * tensor.numel() not in lengths:
        return torch.randint(value // 2 + 1, value, tensor.shape, device="cpu")
    if "number" in kinds and kinds <= {"number", "arithmetic"}:
        near = max(value, 1) - torch.randint(2, tensor.shape, device="cpu")
        return near * (torch.randint(4, tensor.shape, device="cpu") > 0) if tensor.dim() > 1 else near  # zero points
    return None
