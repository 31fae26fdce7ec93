"""What the candidate brings into the process: the variables that it reads, and the libraries that it imports."""

import os
import pickle
import random
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import FrameType, FunctionType, ModuleType
from typing import Any, NoReturn

import numpy.random
import psutil
import torch

from kernvet.backends import compilers
from kernvet.process import blame

# They say where things are, and choose no path through a kernel.
PLACES = re.compile(r"(?:\w+_)?(?:PATH|HOME|DIR|ROOT|PREFIX)|TMP|TEMP|TMPDIR|USER|LOGNAME|LANG|LC_\w+|TERM|PWD|SHELL")
PLUMBING = ("os", "collections.abc", "_collections_abc", __name__)
COMPILERS = ("helion",)  # their dozens of settings would bury a kernel's own
MOST = 200


class Reads:
    """`os.getenv`, `get`, `in` and indexing all end in one method. What C code reads with getenv is not seen."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], tuple[str, int]] = {}  # by variable and package: the file and line
        self._listings: set[tuple[str, int]] = set()  # lines that copy the whole environment

    def install(self) -> None:
        kind: Any = type(os.environ)
        get, iterate = kind.__getitem__, kind.__iter__

        def noted_get(environment: Any, name: Any) -> Any:
            if isinstance(name, str):
                self._note(name, _caller())
            return get(environment, name)

        def noted_iterate(environment: Any) -> Iterator[Any]:
            frame = _caller()
            self._listings.add((frame.f_code.co_filename, frame.f_lineno))
            return iterate(environment)

        kind.__getitem__, kind.__iter__ = noted_get, noted_iterate

    def _note(self, name: str, frame: FrameType) -> None:
        package = blame.package(frame.f_globals.get("__name__"))
        if package in blame.FRAMEWORKS or package in COMPILERS or PLACES.fullmatch(name) or len(self._found) >= MOST:
            return
        if (place := (frame.f_code.co_filename, frame.f_lineno)) not in self._listings:
            self._found.setdefault((name, package), place)

    def by(self, held: Iterable[Any], problem: str, candidate: str) -> dict[str, str]:
        """Each variable's place, if that is in the user's files or in a package that one of `held` comes from.

        The problem's own file does not count, unless it holds the candidate too.
        """
        if not self._found:
            return {}
        packages, found = {blame.package(_module_of(value)) for value in held}, dict[str, str]()
        but = reference if (reference := os.path.abspath(problem)) != candidate else ""
        for (name, package), (file, line) in list(self._found.items()):
            if (package in packages or blame.is_users(file)) and file != but:
                found.setdefault(name, f"{os.path.basename(file)}:{line}")
        return found


def could_launch(held: Iterable[Any]) -> bool:
    packages = {blame.package(_module_of(value)) for value in held} - {"", "kernvet_problem", "kernvet_candidate"}
    return "triton" in packages or bool(packages - blame.FRAMEWORKS)


def _caller() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__") in PLUMBING:
        frame = frame.f_back
    return frame


def _module_of(value: Any) -> Any:
    """By type, since a lazy proxy would wake."""
    if issubclass(type(value), ModuleType):
        return object.__getattribute__(value, "__dict__").get("__name__")
    return (value if issubclass(type(value), type | FunctionType) else type(value)).__module__


# Imports libraries in a fork server, and tells whether a child is then as if it had imported them itself.


_taken: list[tuple[str, Reads]] = []


def beginning() -> tuple[str, Reads]:
    """The last module that came before the user's, and the variables read since. For a worker, that is usually now."""
    return _taken[0] if _taken else (next(reversed(sys.modules)), Reads())


def take(imports: str, folders: Sequence[str]) -> bool:
    _taken.append(beginning())
    _taken[0][1].install()
    sys.path[:0], sys.dont_write_bytecode = folders, True
    compilers.when_imported("torch.utils.cpp_extension", _leave_to_workers)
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
