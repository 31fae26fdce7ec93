"""Which environment variables the kernel's own code reads. Only their names leave the worker."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any

from kernvet.runtime import blame

# They say where things are, and choose no path through a kernel.
PLACES = re.compile(r"(?:\w+_)?(?:PATH|HOME|DIR|ROOT|PREFIX)|TMP|TEMP|TMPDIR|USER|LOGNAME|LANG|LC_\w+|TERM|PWD|SHELL")
PLUMBING = ("os", "collections.abc", "_collections_abc", __name__)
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
        if package in blame.FRAMEWORKS or len(self._found) >= MOST:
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
            if (package in packages or blame.is_users(file)) and file != but and not PLACES.fullmatch(name):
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
