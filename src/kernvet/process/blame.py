"""Says where in the user's code an exception came from, with our frames and the libraries' left out."""

import re
import sys
import sysconfig
import traceback
from pathlib import Path

LONGEST_MESSAGE = 600
LONGEST_LOG = 4000
FRAMEWORKS = sys.stdlib_module_names | {"torch", "triton", "numpy", "pytest", "kernvet"}  # no kernel comes from these
_NOT_THE_USERS = (
    str(Path(__file__).parents[1]),
    "<",
    *(sysconfig.get_path(p) for p in ("stdlib", "purelib", "platlib")),
)
_COLOURS = re.compile(r"\x1b\[[\d;]*m")
_LIBRARY = re.compile(r"-packages/(?!(torch|triton|numpy|kernvet)/)")


def package(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_framework(module: object) -> bool:
    return package(module) in FRAMEWORKS


def is_users(filename: str) -> bool:
    """Neither ours, nor Python's, nor an installed package's."""
    return not filename.startswith(_NOT_THE_USERS)


def _users_frames(error: BaseException, path: str) -> list[traceback.FrameSummary]:
    """Where a library's function is itself the kernel, there are none, and the library's serve."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if f.filename == path or is_users(f.filename)]
    return own or [f for f in frames if _LIBRARY.search(f.filename)]


def message(error: BaseException) -> str:
    try:
        return _COLOURS.sub("", str(error)).strip()
    except Exception:
        return ""


def summary(error: BaseException, path: str = "") -> str:
    """`NameError: name 'x' is not defined (kernel.py:12: return x)`. Frames in `path` always count as the user's."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"SyntaxError: {error.msg} ({_place(error.filename, error.lineno, error.text)})"
    lines = message(error).splitlines() or [""]
    compiler_errors = [line for line in lines if "error:" in line]
    text = (compiler_errors[0] if compiler_errors else " ".join(line.strip() for line in lines))[:LONGEST_MESSAGE]
    said = f"{type(error).__name__}: {text}" if text else type(error).__name__
    frames = _users_frames(error, path)
    return f"{said} ({_place(frames[-1].filename, frames[-1].lineno, frames[-1].line)})" if frames else said


def _place(filename: str, line: int | None, source: str | None) -> str:
    place = f"{Path(filename).name}:{line}" if line else Path(filename).name
    return f"{place}: {source.strip()[:120]}" if source and source.strip() else place


def trace(error: BaseException, path: str = "") -> str:
    """The user's frames, and the whole message."""
    frames = "".join(traceback.StackSummary.from_list(_users_frames(error, path)).format())
    return f"{frames}{type(error).__name__}: {message(error)}"[-LONGEST_LOG:]


def caught_by_user(error: BaseException, path: str) -> bool:
    """A caught exception's traceback starts at the frame that caught it."""
    filename = error.__traceback__.tb_frame.f_code.co_filename if error.__traceback__ else "<none>"
    return filename == path or is_users(filename)


def line(error: BaseException) -> str:
    frames = _users_frames(error, "")
    return _place(frames[-1].filename, frames[-1].lineno, None) if frames else ""
