"""The scaled and grouped matrix products, which torch cannot run in float64, as plain ones."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import ScalingType

SCALED = ("_scaled_mm", "_scaled_mm_v2", "_scaled_grouped_mm", "_scaled_grouped_mm_v2")
NAMES = ("_grouped_mm", *SCALED)
BLOCK = 128  # of DeepSeek's scales, and the rows of a swizzled tile


def product(self: Tensor, mat2: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, **_: Any) -> Tensor:
    """Of operands that hold their scales. What lies beyond the last group is zero."""
    if offs is None:
        total = self @ mat2
    elif self.dim() == mat2.dim():
        total = torch.stack([self[:, group] @ mat2[group] for group in _groups(offs)])
    else:
        total = self.new_zeros(self.shape[-2], mat2.shape[-1])
        for number, group in enumerate(_groups(offs)):
            if self.dim() == 2:
                total[group] = self[group] @ mat2[number]
            else:
                total[:, group] = self[number] @ mat2[:, group]
    return total if bias is None else total + bias


def _groups(offs: Tensor) -> Iterator[slice]:
    return (slice(*ends) for ends in pairwise([0, *offs.tolist()]))


def blank_beyond_groups(total: Tensor, args: dict[str, Any]) -> Tensor:
    """With NaN in the rows or columns that torch leaves unwritten."""
    offs = args.get("offs")
    if offs is not None and len(offs) and args["self"].dim() != args["mat2"].dim():
        (total if args["self"].dim() == 2 else total.T)[int(offs[-1]) :] = torch.nan
    return total


def dequantised(args: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a scaled product, with the scales folded into its operands. Torch ignores `scale_result`."""
    if args.get("contraction_dim") not in (None, [], [1, 0]):
        raise NotImplementedError
    kept = {name: value for name, value in args.items() if not name.startswith("scale_")}
    return kept | {"self": _scaled(args["self"], args, "a"), "mat2": _scaled(args["mat2"].mT, args, "b").mT}


def _scaled(rows: Tensor, args: dict[str, Any], side: str) -> Tensor:
    """`rows` has the summed axis last."""
    scales = args[f"scale_{side}"]
    if isinstance(scales, Tensor):  # the older ops tell the recipe by the shape
        return rows * _spread(scales.mT if side == "b" and rows.dim() == scales.dim() else scales, rows, args)
    for scale, recipe in zip(scales, args[f"recipe_{side}"], strict=True):
        if recipe == ScalingType.BlockWise128x128.value:
            scale = scale.mT[..., : -(-rows.shape[-1] // BLOCK)]
        elif recipe == ScalingType.RowWise.value and rows.dim() == scale.dim():
            scale = scale.reshape(*rows.shape[:-1], 1)
        elif any(args[f"swizzle_{side}"]) and scale.numel() > 1:
            scale = scale.flatten()
        rows = rows * _spread(scale, rows, args)
    return rows


def _spread(scale: Tensor, rows: Tensor, args: dict[str, Any]) -> Tensor:
    """One scale for each element of `rows`, or a shape that broadcasts so."""
    (height, depth), offs = rows.shape[-2:], args.get("offs")
    if scale.numel() == 1:
        return scale.reshape(())
    if scale.shape == rows.shape[:-1]:
        return scale[..., None]
    if offs is not None and scale.shape == (len(offs) * height,) and args["self"].dim() == args["mat2"].dim():
        group = torch.bucketize(torch.arange(depth, device=offs.device), offs, right=True)
        return scale.reshape(-1, height).T[:, group.clamp(max=len(offs) - 1)]
    if offs is None and rows.dim() == 2:
        scale = scale if scale.dim() == 2 else _unswizzled(scale, height, depth)
        tall = [step for step in (1, BLOCK) if -(-height // step) == scale.shape[0]]
        wide = [step for step in (depth, BLOCK, 32) if -(-depth // step) == scale.shape[1]]
        if tall and wide:
            return scale.repeat_interleave(tall[0], 0).repeat_interleave(wide[0], 1)[:height, :depth]
    raise NotImplementedError


def _unswizzled(flat: Tensor, height: int, depth: int) -> Tensor:
    """MX scales, one for 32 terms, lie in tiles of 128 rows by 4. In a tile, rows that are 32 apart are neighbours."""
    down, across = -(-height // BLOCK), -(-depth // BLOCK)
    if flat.numel() != down * across * BLOCK * 4:
        raise NotImplementedError
    tiles = flat.reshape(down, across, 32, 4, 4).permute(0, 3, 2, 1, 4)
    return tiles.reshape(down * BLOCK, across * 4)[:height, : -(-depth // 32)]
