"""What a worker's exception says of the sandbox: that it was refused something, or missed what may lie outside."""

import errno
import os
import socket
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from kernvet.process import blame
from kernvet.process.sandbox.installed import is_within

DENIALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EXDEV, errno.ENETUNREACH, errno.ECONNREFUSED, socket.EAI_AGAIN)
MOST_MISSING = 32

_pretended: list[str] = []


def pretend_folders() -> None:
    """A candidate that builds often makes a `build_directory`, in whose place kernvet has its own."""

    def make(path: Any, mode: int = 0o777, *, dir_fd: int | None = None, real: Any = os.mkdir) -> None:
        try:
            real(path, mode, dir_fd=dir_fd)
        except OSError as error:
            if dir_fd is not None or not was_denied(error):
                raise
            _pretended.append(os.path.abspath(os.fsdecode(path)))

    os.mkdir = make


def was_denied(error: BaseException) -> bool:
    """Even if another exception was raised in the denial's place."""
    refused = any(isinstance(link, OSError) and link.errno in DENIALS for link in _links(error))
    return refused or any(is_within(path, folder) for path in _files(error) for folder in _pretended)


def missing(error: BaseException) -> tuple[str, ...]:
    """The paths at which it found nothing."""
    names = [link.name for link in _links(error) if isinstance(link, ModuleNotFoundError) and link.name]
    stems = (os.path.join(folder, *name.split(".")) for name in names for folder in sys.path)
    modules = (stem + end for stem in map(os.path.abspath, stems) for end in (".py", "/__init__.py"))
    return (*_files(error), *islice(filter(blame.is_users, modules), MOST_MISSING))


def _files(error: BaseException) -> Iterator[str]:
    names = (link.filename for link in _links(error) if isinstance(link, FileNotFoundError))
    return (os.path.abspath(os.fsdecode(name)) for name in names if isinstance(name, str | bytes | os.PathLike))


def _links(error: BaseException) -> list[BaseException]:
    links = [error]
    while (earlier := links[-1].__context__) and earlier not in links:
        links.append(earlier)
    return links
