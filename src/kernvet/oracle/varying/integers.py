"""Other values for integer inputs: only those that the reference gives a meaning.

Not raising is not accepting: torch wraps an index of -1, and a correct kernel need not.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from kernvet.oracle.varying.provenance import Origin, Shaping
from kernvet.oracle.varying.uses import Use

FAR_POSITION = 4095  # past where bfloat16 (256) and float16 (2048) stop counting exactly
SMALL_CODES = 16  # so few levels may be packed into four bits
SENTINEL_EVERY = 4

Rule = Callable[[Tensor, Use, Origin, list[int]], Tensor | None]


def _is_sorted(values: Tensor) -> bool:
    """Offsets and segment ids are, and a kernel may rely on it."""
    return values.dim() > 0 and values.shape[-1] > 1 and bool((values.diff(dim=-1) >= 0).all())


def _is_free(origin: Origin) -> bool:
    return bool(origin.draws) and origin.shaping is Shaping.NONE


def _are_codes(values: Tensor, use: Use, origin: Origin) -> bool:
    numbers = use.kinds - {"test"} <= {"number", "arithmetic"} and bool(origin.draws)
    return values.element_size() == 1 and numbers and int(values.max()) - int(values.min()) >= SMALL_CODES


def one_sided(values: Tensor, use: Use, origin: Origin, limits: list[int]) -> Tensor | None:
    """Random codes cancel, so that a narrow accumulator never fills."""
    return values.clamp(min=int(values.max()) // 2) if _are_codes(values, use, origin) and _is_free(origin) else None


def full_range(values: Tensor, use: Use, origin: Origin, limits: list[int]) -> Tensor | None:
    """`limits` are the integers among the init arguments, one of which may be the longest position."""
    kinds, low, high = use.kinds - {"test"}, int(values.min()), int(values.max())
    if use.modulus and "index" not in kinds and _is_free(origin) and low >= 0 and high < use.modulus <= FAR_POSITION:
        return (
            values + use.modulus * torch.randint(1, 3, values.shape, device="cpu")
            if values.element_size() >= 4
            else None
        )
    if kinds == {"index"} and use.bound and _is_free(origin) and low >= 0 and high < use.bound:
        return _relabelled(values, use.bound)
    if _are_codes(values, use, origin):
        info = torch.iinfo(values.dtype)  # symmetric quantisation never gives -128
        return torch.randint(min(low, -info.max if info.min else 0), info.max + 1, values.shape, device="cpu")
    if kinds == {"number"} and values.element_size() >= 4 and low >= 0 and high >= SMALL_CODES:
        top = min([FAR_POSITION, *(limit - 1 for limit in limits if limit > high)])
        return values + (top - high) if top > high else None
    if "count" in kinds and kinds <= {"count", "number"} and _is_free(origin) and low > 1 and values.numel() > 1:
        return values.flatten().index_fill(0, torch.tensor(0, device="cpu"), 1).view(values.shape)
    return None


def _relabelled(indices: Tensor, bound: int) -> Tensor:
    """Spread over the whole axis, both ends included. Equal indices stay equal, and distinct ones distinct."""
    distinct, which = indices.unique(return_inverse=True)
    inner = 1 + torch.randperm(max(0, bound - 2), device="cpu")
    labels = torch.cat([inner.new_tensor([bound - 1, 0]), inner])[: len(distinct)]
    return labels[torch.randperm(len(labels), device="cpu")][which]


def with_sentinels(values: Tensor, use: Use, origin: Origin, limits: list[int]) -> Tensor | None:
    info = torch.iinfo(values.dtype)
    absent = [value for value in sorted(use.sentinels) if info.min <= value <= info.max and not (values == value).any()]
    if not absent or values.numel() < 2 or not origin.draws or _is_sorted(values):
        return None
    changed = values.flatten().clone()
    places = changed[1::SENTINEL_EVERY]
    places.copy_(places.new_tensor(absent).repeat(len(places))[: len(places)])
    return changed.view(values.shape)


def with_zeros(values: Tensor, use: Use, origin: Origin, limits: list[int]) -> Tensor | None:
    """For numbers such as zero points. A length of 0 is often undefined, so counts get none."""
    if not (use.kinds <= {"number", "arithmetic"} and "number" in use.kinds and _is_free(origin) and values.min() > 0):
        return None
    return with_sentinels(values, Use(sentinels={0}), origin, limits)


RULES: dict[str, tuple[str, Rule]] = {
    "integer-range": ("integers over their whole range", full_range),
    "integer-high": ("8-bit codes that all lean one way", one_sided),
    "integer-zeros": ("some integers at zero", with_zeros),
    "sentinels": ("the special integers that the reference names", with_sentinels),
}
