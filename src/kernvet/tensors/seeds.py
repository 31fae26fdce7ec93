"""Seeds for the generators that users' code draws from."""

import hashlib
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy.random
import torch

from kernvet.tensors.flags import started_accelerator


def derive(*parts: object) -> int:
    """A seed that depends on its parts alone."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def seed_all(seed: int) -> None:
    seed %= 2**32
    random.seed(seed)
    numpy.random.seed(seed)
    if started_accelerator() is None:
        torch.default_generator.manual_seed(seed)  # torch.manual_seed also queues a traceback for each absent device
    else:
        torch.manual_seed(seed)


@contextmanager
def reseeding(salt: int) -> Iterator[None]:
    """Mix `salt` into the seeds that the user's code sets, so that a file that seeds itself still gives fresh draws."""
    setters = [(torch, "manual_seed"), (torch.random, "manual_seed"), (numpy.random, "seed"), (random, "seed")]
    originals = [getattr(owner, name) for owner, name in setters]

    def salted(original: Callable[..., Any]) -> Callable[..., Any]:
        return lambda seed=None: original(derive(seed, salt))

    for (owner, name), original in zip(setters, originals, strict=True):
        setattr(owner, name, salted(original))
    try:
        yield
    finally:
        for (owner, name), original in zip(setters, originals, strict=True):
            setattr(owner, name, original)
