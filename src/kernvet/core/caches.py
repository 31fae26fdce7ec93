"""Where kernvet keeps what it can make again."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")).absolute()


def cache_folder(name: str) -> Path:
    """A folder under XDG_CACHE_HOME, or a temporary one where that cannot be written."""
    folder = cache_home() / "kernvet" / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(tempfile.mkdtemp(prefix="kernvet-"))
    return folder if os.access(folder, os.W_OK) else Path(tempfile.mkdtemp(prefix="kernvet-"))


def keep(file: Path, content: bytes) -> None:
    """Whole or not at all, since other processes may be reading it. What cannot be written is let go."""
    with suppress(OSError):
        file.parent.mkdir(exist_ok=True)
        (draft := file.with_suffix(f".{os.getpid()}")).write_bytes(content)
        draft.replace(file)
