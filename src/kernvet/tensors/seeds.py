"""Gives other values to the arguments of a call that are its seeds."""

from typing import Any

import torch
from torch import Tensor

from kernvet.tensors.state import derive

LARGEST = 2**31 - 1  # any kernel's seed holds this


def reseeded(arguments: tuple[tuple[Any, ...], dict[str, Any]], spelled: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """`spelled` is what `with_seeds` has added to their frame."""
    (number, _, places), (args, kwargs) = spelled.partition(":"), arguments
    named = {str(at): value for at, value in enumerate(args)} | kwargs
    for place in named.keys() & places.split(","):
        named[place] = _seed(named[place], derive(number, place)) if number.isdecimal() else _changed(named[place])
    return tuple(named[str(at)] for at in range(len(args))), {name: named[name] for name in kwargs}


def _seed(given: Any, seed: int) -> Any:
    if isinstance(given, torch.Generator):
        return torch.Generator(given.device).manual_seed(seed)
    if isinstance(given, Tensor):
        generator = torch.Generator().manual_seed(seed)
        return torch.randint(2, LARGEST, given.shape, generator=generator, device="cpu").to(given)
    return 2 + seed % (LARGEST - 2)


def _changed(given: Any) -> Any:
    several = isinstance(given, Tensor) and given.numel() > 1
    return given.flatten().roll(1).view(given.shape) if several else given + 1
