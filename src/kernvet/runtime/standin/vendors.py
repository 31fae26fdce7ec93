"""Stand-ins for `torch_npu`, `torch.npu` and their kind."""

import importlib.machinery
import sys
import types
from typing import Any, NoReturn

import torch

from kernvet.runtime.stops import NotEmulated

from . import cuda
from .devices import runs_users_code, setting

# Vendors' switches for their own compilers and formats, which change no result.
SWITCHES = frozenset({"set_compile_mode", "set_option"})


def install() -> None:
    vendors = [name for name in setting.absent if name != "cuda"]
    for name in vendors:
        sys.modules[f"torch.{name}"] = vars(torch)[name] = _DeviceModule(f"torch.{name}")
        _refuse_operators(name)
    sys.meta_path.insert(0, _Importer({f"torch_{name}" for name in vendors}))


def _refuse_operators(vendor: str) -> None:
    """`torch.ops.npu` holds the vendor's operators. The user may still define some of their own there."""
    namespace = getattr(torch.ops, vendor)

    class VendorOperators(type(namespace)):  # type: ignore[misc]
        def __getattr__(self, name: str) -> Any:
            try:
                return super().__getattr__(name)
            except AttributeError:
                if name.startswith("_") or not runs_users_code(sys._getframe(1).f_globals):
                    raise
                return vendor_only(f"torch.ops.{vendor}.{name}")

    namespace.__class__ = VendorOperators


class _DeviceModule(types.ModuleType):
    """`torch.npu`: the target's own module, under another name."""

    def __getattr__(self, name: str) -> Any:
        if name == "is_available" and not runs_users_code(sys._getframe(1).f_globals):
            return lambda: False
        if name.startswith("__"):
            raise AttributeError(name)
        module = cuda if setting.emulated else getattr(torch, setting.shown)
        return getattr(module, name) if hasattr(module, name) else vendor_only(f"{self.__name__}.{name}")


class _VendorModule(types.ModuleType):
    """Any name under `torch_npu`. It can be imported and passed around; calling it stops the run."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name != "_C":
            raise AttributeError(name)
        return getattr(torch, name) if self.__name__ == f"torch_{name}" else vendor_only(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotEmulated(f"{self.__name__} runs only on its vendor's device")


def vendor_only(path: str) -> Any:
    return (lambda *args, **kwargs: None) if path.rpartition(".")[2] in SWITCHES else _VendorModule(path)


class _Importer:
    def __init__(self, packages: set[str]) -> None:
        self.packages = packages

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] not in self.packages:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> types.ModuleType:
        package, _, rest = spec.name.partition(".")
        return _DeviceModule(spec.name) if package == f"torch_{rest}" else _VendorModule(spec.name)

    def exec_module(self, module: types.ModuleType) -> None:
        """There is no code to run."""
