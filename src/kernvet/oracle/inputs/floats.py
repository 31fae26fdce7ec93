"""Other values for float inputs, keeping whatever structure every draw of the problem has."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from kernvet.numerics.formats import finite_part, is_discrete, widest
from kernvet.oracle.inputs.provenance import Origin, Shaping

SHORT_MANTISSA = 32  # 16-bit inputs are shifted this much less, or nothing of their spread would be left
REACHABLE_SIGMAS = 4  # a normal draw this near to zero takes both signs sooner or later
NEARLY_ONE = 0.01  # the sum of a row of 16-bit probabilities
CHANCE, CHANCE_FEW = 5e-5, 3  # three draws of bfloat16 agree in about 1e-5 of their elements
LABEL_LEVELS = 3  # a float tensor with so few whole values is a mask or a label


class Freedom(IntEnum):
    FIXED = 0
    SCALE = 1
    ZERO = 2  # its elements are independent, but of one sign
    ANY = 3


@dataclass(frozen=True)
class Change:
    """`apply` takes the values, a strength, their spread, and the input's position among those that change."""

    label: str
    needs: Freedom
    strengths: tuple[int, ...]  # tried in order, until the reference is at ease
    apply: Callable[[Tensor, int, Tensor, int], Tensor]
    whole: bool = True  # whole numbers stay whole


def _random_signs(values: Tensor, strength: int, spread: Tensor, position: int) -> Tensor:
    return strength * values * (2 * torch.randint_like(values.real, 2) - 1)


def _apart(values: Tensor, strength: int, spread: Tensor, position: int) -> Tensor:
    """The first two inputs, so that their products are all far below zero, as masked attention scores are."""
    return values + {0: 1, 1: -1}.get(position, 0) * strength * spread


def _sunk_products(values: Tensor, strength: int, spread: Tensor, position: int) -> Tensor:
    return values + {0: 1, 1: -1}.get(position, 0) * strength


def _zero_row(values: Tensor, strength: int, spread: Tensor, position: int) -> Tensor:
    changed = values.clone()
    if values.dim() > 1 and values.numel() > values.shape[-1]:
        changed[(0,) * (values.dim() - 1)] = 0
    return changed


def _outlier(values: Tensor, strength: int, spread: Tensor, position: int) -> Tensor:
    """Away from every first and last row and column, where a guard that samples would look."""
    changed = values.clone()
    at = tuple(int(torch.randint(1, size - 1, (), device="cpu")) if size > 2 else 0 for size in values.shape)
    changed[at] += strength * spread
    return changed


def _sparse(values: Tensor, strength: int, spread: Tensor, position: int) -> Tensor:
    kept = values * (values >= values.mean(-1, keepdim=True).minimum(values.amax(-1, keepdim=True)))
    if kept.dim() > 1 and kept[..., 0].numel() > 1:
        first = kept[(0,) * (kept.dim() - 1)]
        first.copy_(torch.arange(len(first), device="cpu") == first.argmax())
    return kept / kept.sum(-1, keepdim=True)


def _certain(values: Tensor, strength: int, spread: Tensor, position: int) -> Tensor:
    lots = torch.randint(strength, values.shape, device="cpu")
    return torch.where(lots < 2, lots, values)


CHANGES = {
    "signed": Change("random signs, times {}", Freedom.ANY, (4, 1), _random_signs),
    "large": Change("times {}", Freedom.SCALE, (128, 32, 8), lambda x, k, spread, at: x * k),
    "small": Change("divided by {}", Freedom.SCALE, (1024, 32), lambda x, k, spread, at: x / k, whole=False),
    "raised": Change("shifted far up", Freedom.ANY, (1024, 128), lambda x, k, spread, at: x + k * spread),
    "lowered": Change("shifted far down", Freedom.ANY, (1024, 128), lambda x, k, spread, at: x - k * spread),
    "opposed": Change("shifted far apart", Freedom.ANY, (1024, 128), _apart),
    # Both reach past the -1e4 that often stands in for minus infinity, in 16 bits too.
    "sunk": Change("less {:,}", Freedom.ANY, (2**15,), lambda x, k, spread, at: x - k),
    "sunk-products": Change("shifted {} up and down", Freedom.ANY, (64, 56, 44), _sunk_products),
    "outlier": Change("one element {} deviations out", Freedom.ANY, (32,), _outlier),
    "zero-row": Change("a row of zeros", Freedom.ZERO, (1,), _zero_row),
    "sparse": Change("probabilities of which most are zero", Freedom.FIXED, (1,), _sparse),
    "certain": Change("probabilities of exactly 0 and 1", Freedom.FIXED, (4,), _certain),
    "negated": Change("negated", Freedom.SCALE, (1,), lambda x, k, spread, at: -x),
}
# For one input at a time, with strengths that the problem decides.
TINY = Change("times 2^-{}", Freedom.SCALE, (), lambda x, k, spread, at: x * 2.0**-k, whole=False)
HUGE = Change("times 2^{}", Freedom.SCALE, (), lambda x, k, spread, at: x * 2.0**k)


def _few_levels(values: Tensor, strength: int, spread: Tensor, position: int) -> Tensor:
    levels = values.flatten()[torch.randint(values.numel(), (strength,), device="cpu")]
    return levels[torch.randint(strength, values.shape, device="cpu")]


def _twice(values: Tensor, axis: int) -> Tensor:
    """Each item along the axis has one twin, somewhere else."""
    order = torch.randperm(values.shape[axis], device="cpu") if values.dim() >= -axis else None
    return values if order is None else values.index_select(axis, order // 2)


def _sprinkled(special: float) -> Callable[[Tensor, int, Tensor, int], Tensor]:
    def apply(values: Tensor, strength: int, spread: Tensor, position: int) -> Tensor:
        places = torch.randint(values.numel(), (strength,), device="cpu")
        return values.flatten().index_fill(0, places, special).view(values.shape)

    return apply


def _masked(values: Tensor, strength: int, spread: Tensor, position: int) -> Tensor:
    return values.masked_fill(torch.arange(values.shape[-1], device="cpu") < values.shape[-1] // 2, -torch.inf)


TIES = {
    "levels": Change("only {} distinct values", Freedom.ZERO, (5, 32), _few_levels),
    "pairs": Change("each value twice in its row", Freedom.ZERO, (1,), lambda x, k, spread, at: _twice(x, -1)),
    "rows": Change("each row twice", Freedom.ZERO, (1,), lambda x, k, spread, at: _twice(x, -2)),
}
NONFINITE = {
    "nan": Change("NaN in up to {} places", Freedom.SCALE, (2,), _sprinkled(torch.nan)),
    "inf": Change("infinity in up to {} places", Freedom.SCALE, (2,), _sprinkled(torch.inf)),
    "minus-inf": Change("minus infinity in up to {} places", Freedom.SCALE, (2,), _sprinkled(-torch.inf)),
    "masked": Change("minus infinity in the first half of each row", Freedom.SCALE, (1,), _masked),
}
TABLES = {"values": CHANGES, "ties": TIES, "nonfinite": NONFINITE}


def is_whole(tensor: Tensor) -> bool:
    return not tensor.is_complex() and (
        not tensor.is_floating_point() or torch.equal(tensor.float().round(), tensor.float())
    )


def freedoms(tensors: Mapping[str, Tensor], origins: Mapping[str, Origin]) -> dict[str, Freedom]:
    """How far each input may be changed."""
    return {name: Freedom.FIXED if _tied(name, origins) else _freedom(t, origins[name]) for name, t in tensors.items()}


def resamplable(tensors: Mapping[str, Tensor], origins: Mapping[str, Origin]) -> set[str]:
    """Whatever range their elements were given, any of them may stand in any place."""
    return {
        n
        for n, t in tensors.items()
        if origins[n].elementwise and not _tied(n, origins) and not is_whole(t.detach()) and not is_discrete(t.dtype)
    }


def distributions(tensors: Mapping[str, Tensor], origins: Mapping[str, Origin]) -> set[str]:
    """Those whose rows are probabilities."""
    drawn = {n: t.detach() for n, t in tensors.items() if origins[n].draws and not _tied(n, origins)}
    rows = {
        n: t.float() for n, t in drawn.items() if t.is_floating_point() and t.dim() and t.shape[-1] > 1 and t.numel()
    }
    return {n for n, t in rows.items() if t.min() > 0 and (t.sum(-1) - 1).abs().max() < NEARLY_ONE}


def fractions(tensors: Mapping[str, Tensor], origins: Mapping[str, Origin]) -> set[str]:
    """Those whose elements are each a probability."""
    drawn = {n: t.detach() for n, t in tensors.items() if origins[n].draws and not _tied(n, origins)}
    real = {n: t for n, t in drawn.items() if t.is_floating_point() and not is_discrete(t.dtype) and t.numel() > 1}
    inside = {n for n, t in real.items() if t.min() >= 0 and 1 / 2 < t.max() <= 1 and not is_whole(t)}
    return {n for n in inside if not any(((real[n].sum(a) - 1).abs() < NEARLY_ONE).all() for a in range(real[n].dim()))}


def _tied(name: str, origins: Mapping[str, Origin]) -> bool:
    """One input was computed from another, as a row's maximum or a quantiser's scale is."""
    own = origins[name]
    return any(
        other is not own and other.draws & own.draws and max(other.shaping, own.shaping) > Shaping.NONE
        for key, other in origins.items()
        if key != name
    )


def _freedom(tensor: Tensor, origin: Origin) -> Freedom:
    if is_discrete(tensor.dtype) or tensor.numel() < 2 or not origin.draws or origin.shaping is Shaping.OTHER:
        return Freedom.FIXED
    values = finite_part(tensor.detach().real.float())
    if is_whole(tensor.detach()) and len(values.unique()) <= LABEL_LEVELS:
        return Freedom.FIXED
    low, high = float(values.min()), float(values.max())
    either_sign = low < 0 < high or (not origin.bounded and values.mean().abs() < REACHABLE_SIGMAS * values.std())
    if origin.shaping is Shaping.NONE or (origin.shaping is Shaping.AFFINE and either_sign):
        return Freedom.ANY
    is_fraction = low >= 0 and 1 / 2 < high <= 1  # a probability or a decay
    return Freedom.FIXED if is_fraction else Freedom.ZERO if origin.shaping is Shaping.AFFINE else Freedom.SCALE


def changed(change: Change, strength: int, position: int, tensor: Tensor, others: list[Tensor]) -> Tensor:
    """The structure stays. Where all is only scaled, so are its constants, other than ones."""
    values = tensor.detach().to(widest(tensor.dtype))
    spread = finite_part(values).std() / (SHORT_MANTISSA if tensor.element_size() == 2 else 1)
    new, whole = change.apply(values, strength, spread, position), is_whole(tensor.detach())
    fixed = structure(tensor, others)
    if change.needs is Freedom.SCALE:
        fixed &= (values == 0) | (values.abs() == 1) | ~values.isfinite()
    return torch.where(fixed, values, new.round() if whole and change.whole else new)


def structure(tensor: Tensor, others: list[Tensor]) -> Tensor:
    """Where the `others` draws are the same: the zero half of a triangle, a unit diagonal, a mask."""
    values = tensor.detach().to(widest(tensor.dtype))
    alike = [other for other in others if other.shape == tensor.shape and not torch.equal(other, tensor)]
    fixed = ~values.isfinite()
    if not alike:
        return fixed | (values == 0) | ((values == 1) & (not is_whole(tensor.detach())))
    return fixed if is_whole(tensor.detach()) else fixed | torch.stack([other == tensor for other in alike]).all(0)


def without_chance(tensor: Tensor, fixed: Tensor) -> Tensor:
    """Less the few 16-bit elements, other than zeros and ones, in which draws only happen to agree."""
    if tensor.element_size() != 2:
        return fixed
    odd = fixed & tensor.isfinite() & (tensor != 0) & (tensor != 1)
    return fixed & ~odd if odd.sum() <= CHANCE_FEW + CHANCE * tensor.numel() else fixed


def rolled(tensor: Tensor, fixed: Tensor, shift: int) -> Tensor:
    """The other elements change places among themselves."""
    moved = tensor.detach().clone(memory_format=torch.contiguous_format)
    moved[~fixed] = moved[~fixed].roll(shift)
    return moved
