"""The user's call of a torch function. With one memory for host and device, only its text says which was meant."""

import ast
import itertools
import linecache
import re
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType

from kernvet.runtime.blame import is_framework

GO_BETWEENS = ("kernvet.", "torch.overrides", "torch.utils._device", "torch._tensor", "contextlib")
HOST = re.compile(r"(torch\.device\()?'cpu'\)?")
DEVICE = re.compile(r"(?!.*(cpu|host))(.*(\b|_)device|dev|.*\b(cuda|npu|mlu|gcu)\b.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Site:
    code: CodeType
    path: str  # equal code may come from two files
    offset: int
    line: int
    module: str

    @classmethod
    def current(cls) -> "Site":
        frame = sys._getframe(1)
        while frame.f_back and (frame.f_globals.get("__name__") or "").startswith(GO_BETWEENS):
            frame = frame.f_back
        code = frame.f_code
        return cls(code, code.co_filename, frame.f_lasti, frame.f_lineno, frame.f_globals.get("__name__") or "")

    def __str__(self) -> str:
        return f"{Path(self.path).name}:{self.line}"

    @property
    def is_users(self) -> bool:
        return not is_framework(self.module)

    def names_device(self) -> bool | None:
        """True for `.cuda()` or `device=x.device`, False for `"cpu"`, and None where the text does not tell."""
        return _names_device(self)


@lru_cache(maxsize=1024)
def _names_device(site: Site) -> bool | None:
    if (call := _call_at(site)) is None:
        return None
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    named = [*(keyword.value for keyword in call.keywords if keyword.arg == "device"), *call.args[: name == "to"]]
    text = ast.unparse(named[0]) if named else name
    return False if HOST.fullmatch(text) else True if DEVICE.fullmatch(text) else None


def _call_at(site: Site) -> ast.Call | None:
    first, last, start, end = next(itertools.islice(site.code.co_positions(), site.offset // 2, None))
    lines = [line.encode() for line in linecache.getlines(site.path)[(first or 1) - 1 : last or 0]]
    if not lines or start is None:
        return None
    lines[-1] = lines[-1][:end]
    try:
        found = ast.parse(b"(" + b"".join(lines)[start:] + b")", mode="eval").body
    except (SyntaxError, ValueError):
        return None
    return found if isinstance(found, ast.Call) else None
