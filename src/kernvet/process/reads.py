"""Which of the user's files a child opens or imports, so that a result is kept only while they stay as they were."""

import hashlib
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib.util import source_from_cache
from typing import Any

from kernvet.core.caches import cache_home
from kernvet.process import blame

MOST = 1000
HASHED_BYTES = 2**20  # a larger file is known by its size and its time, since every worker would read it again
PATHS = {"open": 0, "import": 1, "ctypes.dlopen": 0}  # Python's audit events, and which of their arguments is a file
SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/lib", "/usr/lib", "/usr/share", "/usr/include", "/usr/local/cuda")
CACHES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR")


def stamp(path: str) -> str:
    """It changes when the file does. Empty if there is no plain file to read."""
    with suppress(OSError, ValueError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            if status.st_size > HASHED_BYTES:
                return f"{status.st_size}@{status.st_mtime_ns}"
            with open(path, "rb") as file:
                return hashlib.sha256(file.read()).hexdigest()[:32]
    return ""


def hook(tell: Callable[[str, str], None]) -> Callable[[str, tuple[Any, ...]], None]:
    """For `sys.addaudithook`. `tell` gets each file once, with its stamp, before it is read, so a crash loses none.

    What this process wrote first is no input of its own.
    """
    seen, pid = set[str](), os.getpid()
    caches = [str(cache_home()), os.path.expanduser("~/.triton"), *filter(None, map(os.getenv, CACHES))]
    folders = [*SYSTEM, os.path.join(sys.base_prefix, "lib"), *caches]
    passed_over = (*(os.path.join(f, "") for f in folders), os.path.join(tempfile.gettempdir(), "torchinductor_"))

    def note(event: str, name: str, flags: int) -> None:
        path = os.path.abspath(name)
        with suppress(ValueError):
            path = source_from_cache(path) if path.endswith(".pyc") else path
        if path in seen or path.startswith(passed_over) or not blame.is_users(path) or len(seen) >= MOST:
            return
        seen.add(path)
        exists = os.path.isfile(path)
        if not flags & (os.O_WRONLY | os.O_CREAT) and (exists or (event == "open" and not os.path.lexists(path))):
            tell(path, stamp(path))

    def heard(event: str, args: tuple[Any, ...]) -> None:
        if event in PATHS and isinstance(name := args[PATHS[event]], str | bytes | os.PathLike) and os.getpid() == pid:
            with suppress(OSError):  # as when the working folder is gone
                if (name := os.fsdecode(name)) and not name.startswith("<"):
                    note(event, name, args[2] if event == "open" else 0)

    return heard
