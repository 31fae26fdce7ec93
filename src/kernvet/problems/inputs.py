"""The inputs that every attention and top-k test needs. Each but `tied` takes a padded batch: [batch, length, ...]."""

from collections.abc import Sequence

import torch
from torch import Tensor

Lengths = Sequence[int] | Tensor


def poisoned(padded: Tensor, *, lengths: Lengths, dim: int = 1, fill: float | None = None) -> Tensor:
    """A copy with `fill` past each sequence's end along `dim`: by default NaN, or an integer dtype's largest value."""
    along = padded.movedim(dim, 1) if padded.dim() > 1 else padded
    sizes, made = _lengths("kv.poisoned", [along], lengths), _slack(padded, padded.shape, fill)
    for row, length in enumerate(sizes):
        made.movedim(dim, 1)[row, :length] = along.detach()[row, :length]
    return made.requires_grad_(padded.requires_grad)


def ragged(*padded: Tensor, lengths: Lengths, slack: int = 0, fill: float | None = None) -> tuple[Tensor, ...]:
    """Each batch with its sequences end to end and then `slack` poisoned rows; last, the int32 offsets: [batch + 1]."""
    sizes = _lengths("kv.ragged", padded, lengths)
    _at_least("kv.ragged(slack=)", slack, 0)
    offsets = [sum(sizes[:row]) for row in range(len(sizes) + 1)]

    def packed(batch: Tensor) -> Tensor:
        made = _slack(batch, (offsets[-1] + slack, *batch.shape[2:]), fill)
        for row, length in enumerate(sizes):
            made[offsets[row] : offsets[row + 1]] = batch.detach()[row, :length]
        return made.requires_grad_(batch.requires_grad)

    return *map(packed, padded), torch.tensor(offsets, dtype=torch.int32, device=padded[0].device)


def paged(
    *padded: Tensor, lengths: Lengths, page_size: int, spare: int = 1, pad: int | None = None, fill: float | None = None
) -> tuple[Tensor, ...]:
    """Each batch as a cache of shuffled pages, [pages, page_size, ...]; last, their one int32 block table.

    The rest of each last page is poisoned, as are the `spare` pages. Unused table entries hold `pad`, or a spare page.
    """
    sizes = _lengths("kv.paged", padded, lengths)
    _at_least("kv.paged(page_size=)", page_size, 1)
    _at_least("kv.paged(spare=), unless pad= is given,", spare, int(pad is None))
    used = [(row, start) for row, length in enumerate(sizes) for start in range(0, length, page_size)]
    order = torch.randperm(len(used) + spare, device="cpu").tolist()
    width = -(-padded[0].shape[1] // page_size)
    table = torch.full((len(sizes), width), order[-1] if pad is None else pad, dtype=torch.int32)
    for (row, start), page in zip(used, order, strict=False):
        table[row, start // page_size] = page

    def cached(batch: Tensor) -> Tensor:
        made = _slack(batch, (len(order), page_size, *batch.shape[2:]), fill)
        for (row, start), page in zip(used, order, strict=False):
            rows = batch.detach()[row, start : min(start + page_size, sizes[row])]
            made[page, : len(rows)] = rows
        return made.requires_grad_(batch.requires_grad)

    return *map(cached, padded), table.to(padded[0].device)


def tied(*shape: int, levels: int = 3, dtype: torch.dtype = torch.float32) -> Tensor:
    """Scores drawn from 0, 1, ... `levels - 1`, so that nearly every rank is a tie."""
    _at_least("kv.tied(levels=)", levels, 1)
    return torch.randint(levels, shape).to(dtype)


def _slack(like: Tensor, shape: Sequence[int], fill: float | None) -> Tensor:
    if fill is None and like.dtype != torch.bool:
        fill = torch.nan if like.is_floating_point() or like.is_complex() else torch.iinfo(like.dtype).max
    return torch.full(tuple(shape), True if fill is None else fill, dtype=like.dtype, device=like.device)


def _lengths(what: str, batches: Sequence[Tensor], lengths: Lengths) -> list[int]:
    sizes = [int(length) for length in lengths]
    if not batches or not all(isinstance(batch, Tensor) and batch.dim() >= 2 for batch in batches):
        raise TypeError(f"{what} takes tensors of shape [batch, length, ...].")
    for batch in batches:
        if len(sizes) != len(batch) or not all(0 <= size <= batch.shape[1] for size in sizes):
            raise ValueError(f"{what} needs {len(batch)} lengths from 0 to {batch.shape[1]}, and got {sizes}.")
    return sizes


def _at_least(what: str, number: int, least: int) -> None:
    if number < least:
        raise ValueError(f"{what} must be at least {least}, and is {number}.")
