"""Walks a tree of problems."""

import os
from collections.abc import Iterator

from kernvet.results import BadInput


def walk(root: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder once, with its files' names. Links are followed; hidden folders and virtual environments are not."""
    seen = set()
    for folder, inner, names in os.walk(root, onerror=_unreadable, followlinks=True):
        if (real := os.path.realpath(folder)) in seen or (folder != root and "pyvenv.cfg" in names):
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if not name.startswith((".", "__")))
        yield folder, sorted(names)


def _unreadable(error: OSError) -> None:
    raise BadInput(f"{error.filename} cannot be read: {error.strerror}.")
