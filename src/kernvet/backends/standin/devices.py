"""The names of accelerators, which device stands in for them, and whose code is told so."""

import re
import sys
from typing import Any

import torch

ACCELERATORS = ("cuda", "npu", "mlu", "gcu")
CPU = torch.device("cpu")
# "cuda", "cuda:1", and the "cuda:" or "cuda:%d" from which such a name is formatted.
DEVICE_NAME = re.compile(rf"({'|'.join(ACCELERATORS)})(:(?:\d*|%[ds]|\{{\w*\}}))?")
STANDARD_LIBRARY = re.__file__.rpartition("/re/")[0]
# Packages that must know the real machine, and large ones that hold no kernels.
TRUTHFUL = sys.stdlib_module_names | {
    *("torch", "torchgen", "functorch", "torch_npu", "torch_mlu", "torch_gcu", "triton", "helion", "kernvet"),
    *("numpy", "scipy", "sympy", "mpmath", "networkx", "numba", "llvmlite"),
    *("setuptools", "psutil", "pytest", "_pytest", "ray"),
}


class Setting:
    """What this process was set up for."""

    def __init__(self) -> None:
        self.target: str | None = None
        self.emulated = False
        self.shown = "cuda"  # the accelerator that users' code sees
        self.absent: tuple[str, ...] = ()
        self.kernels_seen = False  # whether any file of the user's imports a kernel language
        self.follows = False  # whether `places` is to hear of each factory's device, which is slower

    def choose(self, target: str) -> None:
        self.target = target.partition(":")[0]
        self.emulated = self.target == "cpu"
        self.shown = "cuda" if self.emulated else self.target
        self.absent = tuple(name for name in ACCELERATORS if name != self.target)


setting = Setting()


def is_users(module: str, path: str) -> bool:
    """Whether a module is told of the stand-in. On a real device, installed packages need none."""
    _, installed, below = path.rpartition("-packages/")
    if installed and below.partition("/")[0] in TRUTHFUL:  # also what it has vendored, under another name
        return False
    if module.partition(".")[0] in TRUTHFUL and (installed or module.startswith("kernvet") or _in_python(path)):
        return False
    return not module.startswith(("torch.", "triton.")) and (setting.emulated or not installed)


def _in_python(path: str) -> bool:
    """A user's `profile.py` or `select.py` shares only its name with the standard library's."""
    return not path or path.startswith(STANDARD_LIBRARY)


def runs_users_code(scope: dict[str, Any]) -> bool:
    return is_users(scope.get("__name__") or "", scope.get("__file__") or "")


def real(value: Any) -> Any:
    """The device that stands in for an absent one. Anything else comes back as it is."""
    if isinstance(value, torch.device):
        if value == CPU or value.type not in setting.absent:
            return value
        return CPU if setting.emulated else torch.device(real(str(value)))
    if isinstance(value, str):
        kind, colon, index = value.partition(":")
        if kind in setting.absent:
            return "cpu" if setting.emulated else f"{setting.target}{colon}{index}"
    return value


def real_or_index(value: Any) -> Any:
    """`real`, for the places where torch reads an integer as an accelerator's index."""
    return "cpu" if setting.emulated and type(value) is int else real(value)
