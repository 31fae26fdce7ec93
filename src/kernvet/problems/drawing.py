"""A draw that is made on the device itself. Each process can make it from its number, so no byte of it need travel."""

import sys
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from kernvet.problems.source import Source
from kernvet.process import blame
from kernvet.tensors.samples import sampled
from kernvet.tensors.transport import digest, moved
from kernvet.tensors.trees import Arguments

FACTORS = (1.0, -1.0, 2.0, 0.5)  # exact in every format, and their sum does not cancel
HOST_BYTES = 2**20  # with more than this made on the host, one process draws for all


@dataclass(frozen=True)
class Drawn:
    arguments: Arguments
    mark: str = ""  # equal in processes that have drawn alike; empty for a draw of the host's


def draw_on(device: str, source: Source, number: int, keys: Collection[str] = ()) -> Drawn:
    """Code that cannot make its tensors there, as with a generator of the host's, runs as it was written."""
    files: set[str] = set()
    if device != "cpu" and (drawn := _watched(device, source, number, files)):
        drawn = varied(drawn, keys)
        if sum(tensor.nbytes for tensor in drawn.tensors.values() if tensor.is_cpu) > HOST_BYTES:
            return Drawn(drawn)
        drawn = Arguments(drawn.frame, moved(drawn.tensors, device))
        facts = drawn.frame, drawn.layout, sorted(filter(blame.is_users, files))
        return Drawn(drawn, f"{zlib.crc32(repr(facts).encode())} {digest(sampled(drawn.tensors, 0))}")
    return Drawn(varied(source.draw(number), keys))


def varied(drawn: Arguments, keys: Collection[str]) -> Arguments:
    """Those inputs have each quarter of their memory scaled otherwise, so that no part can stand for the whole."""
    tensors = dict(drawn.tensors)
    for key in keys:
        tensors[key] = own = tensors[key].detach().clone()
        for part, factor in zip(own.as_strided((own.numel(),), (1,)).tensor_split(len(FACTORS)), FACTORS, strict=True):
            part.mul_(factor)
    return Arguments(drawn.frame, tensors)


def _watched(device: str, source: Source, number: int, files: set[str]) -> Arguments | None:
    """`files` gets those whose code takes part. A candidate's would see the values before the clock has started."""

    def note(frame: FrameType, event: str, value: Any) -> None:
        files.add(frame.f_code.co_filename)

    before = sys.getprofile()
    sys.setprofile(note)
    try:
        with suppress(TypeError, ValueError), torch.device(device):
            return source.draw(number)
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
    finally:
        sys.setprofile(before)
    return None
