"""Writes a report whole or not at all, and never over a record."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress

from kernvet.core.result import BadInput
from kernvet.records.format import NAME

STDOUT = "-"


def check(paths: Mapping[str, str]) -> None:
    """`paths` are by flag. Run it first: a slip should not cost a pass over the records."""
    flags: dict[str, str] = {}
    for flag, path in paths.items():
        if (other := flags.setdefault(path if path == STDOUT else os.path.realpath(path), flag)) != flag:
            raise BadInput(f"{other} and {flag} both write to {'standard output' if path == STDOUT else path}.")
        if not path or (path != STDOUT and os.path.isdir(path)):
            raise BadInput(f"{flag} takes a file, and {path!r} is {'a folder' if path else 'empty'}.")
        if path != STDOUT and _is_a_record(path):
            raise BadInput(f"{flag} would overwrite the record {path}. Name another file.")


def save(path: str, pieces: Iterable[str]) -> None:
    if path == STDOUT:
        sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
        sys.stdout.buffer.flush()
        return
    try:
        if os.path.islink(path) or (os.path.exists(path) and not os.path.isfile(path)):
            _write(path, pieces)  # such as /dev/stdout, which must stay what it is
        else:
            _replace(os.path.abspath(path), pieces)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}.") from None


def _replace(path: str, pieces: Iterable[str]) -> None:
    if not os.path.lexists(folder := os.path.dirname(path)):
        os.makedirs(folder, exist_ok=True)
    draft = os.path.join(folder, f".kernvet-{os.getpid()}.part")
    try:
        _write(draft, pieces)
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _write(path: str, pieces: Iterable[str]) -> None:
    with open(path, "w", encoding="utf-8", newline="\n") as file:
        file.writelines(pieces)


def _is_a_record(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        start = file.readline(4096)
        return start.lstrip(b"\xef\xbb\xbf ").startswith(b"{") and f'"{NAME}"'.encode() in start
    return False
