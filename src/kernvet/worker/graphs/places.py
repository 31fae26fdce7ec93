"""Which tensors would be on the device, and which ops would make the host wait for them."""

import ast
import itertools
import linecache
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.utils.weak import WeakIdKeyDictionary

from kernvet.numerics.ops import signature
from kernvet.process.blame import is_framework
from kernvet.tensors.transport import is_plain

GO_BETWEENS = ("kernvet.", "torch.overrides", "torch.utils._device", "torch._tensor", "contextlib")
HOST = re.compile(r"(torch\.device\()?'cpu'\)?")
DEVICE = re.compile(r"(?!.*(cpu|host))(.*(\b|_)device|dev|.*\b(cuda|npu|mlu|gcu)\b.*)", re.IGNORECASE)
READS = {"_local_scalar_dense", "equal", "allclose", "is_nonzero", "_linalg_check_errors"}
SIZED_BY_VALUES = {
    *("nonzero", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"),
}
READ = "reads a value of a device tensor on the host"


# The user's call of a torch function. With one memory for host and device, only its text says which was meant.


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


# Where each tensor would be, and what would wait for it.


class Places:
    """Of any other tensor, such as a plain attribute that a constructor made, it is not known."""

    def __init__(self) -> None:
        self._known = WeakIdKeyDictionary()

    def put(self, tensors: Iterable[Tensor], *, on_device: bool) -> None:
        for tensor in filter(is_plain, tensors):
            self._known[tensor.untyped_storage()] = on_device

    def forget(self, tensor: Tensor) -> None:
        if is_plain(tensor):
            self._known.pop(tensor.untyped_storage(), None)

    def storages_on_device(self) -> list[UntypedStorage]:
        return [storage for storage, on_device in self._known.items() if on_device]

    def on_device(self, tensor: Tensor) -> bool | None:
        return not tensor.is_cpu or (self._known.get(tensor.untyped_storage()) if is_plain(tensor) else None)


def waits(func: Any, args: Mapping[str, Any]) -> str:
    """How an op on device tensors makes the host wait, if it does."""
    name = signature(func).name
    if name in READS:
        return READ
    if name in SIZED_BY_VALUES or (name == "repeat_interleave" and args.get("output_size") is None):
        return f"asks the device for the size of {name.strip('_2')}'s result"
    return "indexes with a mask, and so asks the device for a size" if _is_masked(name, args) else ""


def _is_masked(name: str, args: Mapping[str, Any]) -> bool:
    if name not in ("index", "index_put", "_index_put_impl"):
        return False
    indices = [index for index in args["indices"] if index is not None]
    # torch makes `x[mask] = 0` a masked_fill, which needs no size.
    fills = name != "index" and len(indices) == 1 and args["values"].numel() == 1 and not args.get("accumulate")
    return not fills and any(index.dtype in (torch.bool, torch.uint8) for index in indices)
