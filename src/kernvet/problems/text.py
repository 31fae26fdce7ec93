"""Reads a file's text as people save it."""

import ast
import codecs
import io
import linecache
import os
from contextlib import suppress
from importlib.util import decode_source

from kernvet.core.result import BadInput

LARGEST_FILE = 16 * 2**20  # generated kernels with their tables stay far below this


class Unreadable(BadInput):
    """The file is not text, or lacks what its role needs. The message says what to do."""


def is_json(path: str) -> bool:
    return path.lower().endswith(".json")


def read(path: str, limit: int = LARGEST_FILE) -> str:
    data = _bytes(path, limit + 1)
    if len(data) > limit:
        raise Unreadable(f"{path} is larger than {limit // 2**20} MiB, the limit for a file of its kind.")
    return _decoded(data, path)


def skim(path: str) -> str:
    """As much as can be read, to search in. Whoever loads the file reports what is wrong with it."""
    data = b""
    with suppress(Unreadable):
        data = _bytes(path, LARGEST_FILE)
        return _decoded(data, path)
    return data.decode(errors="replace")


def _bytes(path: str, most: int) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(most)
    except OSError as error:
        raise Unreadable(f"{path} cannot be read: {error.strerror}.") from None


def _decoded(data: bytes, path: str) -> str:
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # what PowerShell's `>` writes
            return io.StringIO(data.decode("utf-16"), newline=None).read()
        return decode_source(data)
    except (UnicodeError, SyntaxError):
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise Unreadable(f"{path}:{line} is not UTF-8 text. Save the file as UTF-8.") from None


def code(path: str) -> tuple[str, str]:
    """The absolute path of a Python file, and its text, which Triton and tracebacks can then find under it."""
    name, text = os.path.abspath(path), read(path)
    if "\0" in text:
        raise Unreadable(f"{path} holds null bytes, so it is not Python source.")
    return name, register(name, text)


def register(name: str, text: str) -> str:
    linecache.cache[name] = (len(text), None, [line + "\n" for line in text.split("\n")], name)
    return text


def parse(path: str) -> ast.Module:
    name, text = code(path)
    return ast.parse(text, name)
