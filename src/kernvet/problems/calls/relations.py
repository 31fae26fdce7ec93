"""Whether one argument was computed from another, as a row's maximum or a quantiser's scale is."""

import math

import torch
from torch import Tensor

from kernvet.problems.calls.likeness import CHANCE

RELATED = 0.9  # a correlation that two unrelated tensors of a few elements are unlikely to have


def computed_from(smaller: Tensor, larger: Tensor) -> bool:
    """Whether one follows the other, element by element or as a statistic of its rows or blocks."""
    count, whole = smaller.numel(), larger.detach().double()
    if count < 2 or not whole.numel() or whole.numel() % count:
        return False
    groups = [
        whole.movedim(axis, -1).reshape(count, n) for axis, n in enumerate(whole.shape) if n * count == whole.numel()
    ]
    ours = _ranks(smaller.detach().double().flatten())
    for rows in (whole.reshape(count, -1), *groups):
        statistics = (rows.mean(1), rows.amax(1), rows.amin(1), rows.abs().amax(1), rows.norm(dim=1), _spread(rows))
        if any(abs(float(ours @ _ranks(s))) > min(RELATED, CHANCE / math.sqrt(count)) for s in statistics):
            return True
    return False


def _spread(rows: Tensor) -> Tensor:
    return (rows - rows.mean(1, keepdim=True)).norm(dim=1)


def _ranks(values: Tensor) -> Tensor:
    """Centred and of length one, so that a product of two is their rank correlation."""
    ranks = values.unique(return_inverse=True)[1].double()
    return torch.nn.functional.normalize(ranks - ranks.mean(), dim=0)
