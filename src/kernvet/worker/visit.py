"""One call on blank memory, at a size that cannot be run whole."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kernvet.backends.blanks import Blanks, Content
from kernvet.core import protocol
from kernvet.core.protocol import Returned, Visited
from kernvet.tensors import transport
from kernvet.tensors.trees import Arguments, Outputs
from kernvet.worker.watch import Unfinished


def call(blanks: Blanks, model: Callable[..., Any], inputs: protocol.Blanks, periods: Mapping[str, Tensor]) -> Visited:
    """An input with a period repeats it, as far as a program looks. One that is no larger than its period is real."""
    tensors = {name: _input(blanks, *layout, periods.get(name)) for name, layout in inputs.tensors.items()}
    args, kwargs = Arguments(inputs.frame, tensors).build()
    with torch.no_grad(), blanks:
        outputs = Outputs.of({"output": model(*args, **kwargs)}, copy=False)
    samples: dict[str, Tensor] = {}
    for name, tensor in outputs.tensors.items():
        if tensor.is_contiguous() and not blanks.misled:
            _require_written(name, tensor, blanks.of(tensor).writable)
            samples |= _samples(name, tensor, blanks.of(tensor).written)
    tally, returned = blanks.tally, Returned(transport.pack(samples), outputs.kinds)
    return Visited(tally.launches, tally.programs, tally.sampled, tally.projected, not blanks.is_heavy, returned)


def _input(blanks: Blanks, dtype: str, shape: Any, stride: Any, period: Tensor | None) -> Tensor:
    like = torch.empty_strided(shape, stride, dtype=getattr(torch, dtype), device="meta")
    if period is not None and period.shape == like.shape:
        return period.clone()
    storage = blanks.of(tensor := blanks.make(like, Content.OWN))
    storage.is_blank, storage.period = True, None if period is None else transport.raw_bytes(period).numpy()
    return tensor


def _require_written(name: str, tensor: Tensor, writable: float) -> None:
    if 0 < writable < tensor.nbytes:
        most = math.ceil(writable / tensor.itemsize)
        raise Unfinished(f"{name}: its launches can write at most {most:,} of {tensor.numel():,} elements")


def _samples(name: str, tensor: Tensor, written: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, Tensor]:
    """The elements of which every byte was written, and their places."""
    if not written:
        return {}
    places, bits = (np.concatenate(parts) for parts in zip(*written, strict=True))
    places, width = places - tensor.storage_offset() * tensor.itemsize, tensor.itemsize
    if places.size % width or (places.reshape(-1, width) % width != np.arange(width)).any():
        return {}
    inside = (places >= 0) & (places < tensor.nbytes)
    if not inside.any():
        return {}
    values = torch.from_numpy(bits[inside]).view(tensor.dtype)
    return {name: values, protocol.PLACES + name: torch.from_numpy(places[inside][::width] // width)}
