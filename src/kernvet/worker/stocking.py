"""Imports libraries in a fork server, and tells whether a child is then as if it had imported them itself."""

import os
import pickle
import random
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn

import numpy.random
import psutil
import torch

from kernvet.runtime import compiling
from kernvet.worker.variables import Reads

_taken: list[tuple[str, Reads]] = []


def beginning() -> tuple[str, Reads]:
    """The last module that came before the user's, and the variables read since. For a worker, that is usually now."""
    return _taken[0] if _taken else (next(reversed(sys.modules)), Reads())


def take(imports: str, folders: Sequence[str]) -> bool:
    _taken.append(beginning())
    _taken[0][1].install()
    sys.path[:0], sys.dont_write_bytecode = folders, True
    compiling.when_imported("torch.utils.cpp_extension", _leave_to_workers)
    before, hook = _unshareable(), sys.meta_path[0]
    try:
        with open(os.devnull, "w") as null:
            os.dup2(null.fileno(), 2)
        exec(imports, {})
    except BaseException:  # a worker meets it again, and reports it
        return False
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not hook]
    return _unshareable() == before


def _leave_to_workers(builder: ModuleType) -> NoReturn:
    """They build through the cache, and with a budget of time."""
    os._exit(0)


def _unshareable() -> tuple[object, ...]:
    """A child would lack threads, and share files and mapped memory with its siblings. Draws must follow its seed."""
    process = psutil.Process()
    generators = random.getstate(), pickle.dumps(numpy.random.get_state()), torch.get_rng_state().tolist()
    return process.num_threads(), process.num_fds(), process.children(), _shared_memory(), generators


def _shared_memory() -> list[bytes]:
    """Such as holds a lock or a counter of `multiprocessing`. psutil would take far longer to list it."""
    maps = Path("/proc/self/maps")
    return [line for line in maps.read_bytes().splitlines() if b" rw-s " in line] if maps.exists() else []
