"""Block pointers and tensor descriptors: the addresses of a tile, and which of them lie inside its tensor."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import triton.language as tl

from kernvet.backends.triton import formats, memory
from kernvet.backends.triton.device import device, make_room, source_line
from kernvet.backends.triton.errors import FalsePromise
from kernvet.backends.triton.values import Handle

ALIGNMENT = 16  # bytes: what the GPU's copy engine needs of a descriptor's base, its strides and a tile's start


@dataclass
class TileHandle:
    base: Handle
    shape: Sequence[Handle]
    strides: Sequence[Handle]
    block: tuple[int, ...]
    offsets: Sequence[Handle] = ()  # a descriptor is given them with each access
    padding: Any = None

    def advanced(self, steps: Sequence[Handle]) -> "TileHandle":
        moved = [
            Handle((offset.lanes + step.lanes).astype(offset.lanes.dtype, copy=False), offset.dtype, ())
            for offset, step in zip(self.offsets, steps, strict=True)
        ]
        return replace(self, offsets=moved)

    def pointers(self, offsets: Sequence[Handle], checked: Container[int]) -> tuple[Handle, Handle | None]:
        """With their mask, if any lane lies outside the tensor along a `checked` axis."""
        make_room(math.prod(self.block))
        rank, mask = len(self.block), None
        lifted = (-1, *[1] * rank)
        addresses = self.base.lanes.view(np.int64).reshape(lifted)
        for axis, (size, offset) in enumerate(zip(self.block, offsets, strict=True)):
            along = np.arange(size).reshape(size, *[1] * (rank - axis - 1))
            index = offset.lanes.reshape(lifted).astype(np.int64) + along
            addresses = addresses + index * (self.strides[axis].lanes.reshape(lifted) * self._width())
            if axis in checked:
                inside = (index >= 0) & (index < self.shape[axis].lanes.reshape(lifted))
                if np.count_nonzero(inside) < inside.size:
                    mask = inside if mask is None else mask & inside
        pointers = Handle(addresses.view(formats.ADDRESS), self.base.dtype, self.block)
        return pointers, None if mask is None else Handle(mask, tl.int1, self.block)

    def described(self, offsets: Sequence[Handle]) -> tuple[Handle, Handle | None]:
        _demand_alignment(offsets[-1].lanes.astype(np.int64) * self._width(), "the start of a tile, within its row, is")
        return self.pointers(offsets, range(len(self.block)))

    def validate(self) -> None:
        if np.count_nonzero(self.strides[-1].lanes != 1):
            raise ValueError("the last stride of a descriptor must be 1")
        _demand_alignment(self.base.lanes, "its base is")
        for axis, (size, stride) in enumerate(zip(self.shape[:-1], self.strides, strict=False)):
            _demand_alignment(stride.lanes * self._width() * (size.lanes > 1), f"its stride {axis} is")

    def _width(self) -> int:
        return memory.width_of(self.base.dtype)


def _demand_alignment(counts: np.ndarray, what: str) -> None:
    if excess := int((counts % ALIGNMENT).max()):
        raise FalsePromise(
            f"misaligned descriptor: {what} {excess} bytes past a multiple of {ALIGNMENT}, "
            f"in program {device.program.index} at {source_line()}"
        )
