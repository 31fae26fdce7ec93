"""Reads a Python file as people save them."""

import ast
import codecs
import importlib.util
import linecache
import os

LARGEST_FILE = 16 * 2**20  # generated kernels with their tables stay far below this


class Unreadable(Exception):
    """The file is not Python source, or lacks what its role needs. The message says what to do."""


def parse(path: str) -> ast.Module:
    name, text = read(path)
    return ast.parse(text, name)


def read(path: str) -> tuple[str, str]:
    """The absolute path and the text, which is registered under it, where Triton and tracebacks look for it."""
    name = os.path.abspath(path)
    return name, register(name, _read(path))


def register(name: str, text: str) -> str:
    linecache.cache[name] = (len(text), None, [line + "\n" for line in text.split("\n")], name)
    return text


def bytes_of(path: str, limit: int, failure: type[Exception]) -> bytes:
    try:
        with open(path, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise failure(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > limit:
        raise failure(f"{path} is larger than {limit // 2**20} MiB, the limit for a file of its kind.")
    return data


def _read(path: str) -> str:
    data = bytes_of(path, LARGEST_FILE, Unreadable)
    try:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # what PowerShell's `>` writes
            text = data.decode("utf-16").replace("\r\n", "\n")
        else:
            text = importlib.util.decode_source(data)
    except (UnicodeError, SyntaxError):
        line = data.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1
        raise Unreadable(f"{path}:{line} is not UTF-8 text. Save the file as UTF-8.") from None
    if "\0" in text:
        raise Unreadable(f"{path} holds null bytes, so it is not Python source.")
    return text
