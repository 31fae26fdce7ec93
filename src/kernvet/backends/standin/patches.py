"""What is changed in torch itself: methods that name a device, and modules that answer users' code differently."""

import ast
import functools
import importlib.machinery
import sys
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
import torch.utils._device

from kernvet.backends.standin import cuda, hooks, places, rewriter
from kernvet.backends.standin.devices import ACCELERATORS, DEVICE_NAME, real_or_index, runs_users_code, setting
from kernvet.core.aborts import NotEmulated

ON_THE_CPU = dict.fromkeys(ACCELERATORS, "cpu") | {f"is_{name}": "is_cpu" for name in ACCELERATORS}
DEVICE_KEYS = {"CUDA": "CPU", "PrivateUse1": "CPU", "AutogradCUDA": "AutogradCPU", "AutocastCUDA": "AutocastCPU"}
REGISTRARS = ("torch.library", "torch._library.", "torch._ops", "functools", __name__)


_libraries: list[torch.library.Library] = []  # a registration lasts as long as its library
# Vendors' switches for their own compilers and formats, which change no result.
SWITCHES = frozenset({"set_compile_mode", "set_option"})
CUDA_VERSION = "12.8"  # what torch 2.11 is built with; code reads `torch.version.cuda` to tell NVIDIA from the rest
GO_BETWEENS = ("torch.cuda", "torch.nn.", "torch.utils._device", __package__)  # they only act for their caller


_changes: list[tuple[Any, str, Any]] = []  # that `install` made, each with what its owner had of its own
_NOTHING = object()


def _change(owner: Any, name: str, value: Any) -> None:
    _changes.append((owner, name, type(owner) if name == "__class__" else vars(owner).get(name, _NOTHING)))
    setattr(owner, name, value)


@contextmanager
def for_a_while() -> Iterator[None]:
    try:
        install()
        yield
    finally:
        while _changes:
            owner, name, before = _changes.pop()
            delattr(owner, name) if before is _NOTHING else setattr(owner, name, before)


def install() -> None:
    for name in setting.absent:
        _add_methods(name)
    _redirect_default_device()
    if setting.emulated:
        _emulate_cuda()
    elif setting.target != "cuda":
        _disguise(torch.cuda, lambda: vars(getattr(torch, setting.shown)))


def _add_methods(name: str) -> None:
    _change(torch.Tensor, name, _move_tensor)
    if name != "cuda":
        _change(torch.nn.Module, name, _move_module)
        _change(torch.Tensor, f"is_{name}", False)


def _move_tensor(tensor: torch.Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    if setting.emulated or device is None:
        device = setting.target
    moved = tensor.to(real_or_index(device), non_blocking=non_blocking, **options)
    return places.moved(tensor, moved, places.Place.DEVICE)


def _move_module(module: torch.nn.Module, device: Any = None) -> torch.nn.Module:
    return module._apply(lambda tensor: _move_tensor(tensor, device))


def _redirect_default_device() -> None:
    """`set_default_device` and `with torch.device(...)` both make a DeviceContext."""
    context: Any = torch.utils._device.DeviceContext
    construct = context.__init__

    def construct_real(self: Any, device: Any) -> None:
        construct(self, real_or_index(device))
        if not torch.compiler.is_dynamo_compiling():
            places.defaults.add(self)

    _change(context, "__init__", construct_real)


def _emulate_cuda() -> None:
    _change(torch.Tensor, "pin_memory", lambda self, device=None: self)
    _change(torch.Tensor, "record_stream", lambda self, stream: None)
    _change(torch.cuda, "_lazy_init", functools.partial(_guard_driver, torch.cuda._lazy_init))
    api = {name: value for name, value in vars(cuda).items() if not name.startswith("__")}
    api |= {name: getattr(cuda, name) for name in vars(torch.cuda) if name.endswith("Tensor")}
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.streams, torch.cuda.graphs):
        _disguise(module, lambda: api)
    for name in ("amp", "nvtx", "jiterator"):
        _disguise(getattr(torch.cuda, name), vars(getattr(cuda, name)).copy)
    accelerator = api | {"current_accelerator": lambda check_available=False: hooks.SHOWN}
    _disguise(torch.accelerator, lambda: accelerator)
    _disguise(torch.version, {"cuda": CUDA_VERSION, "hip": None}.copy)


def _guard_driver(start_driver: Callable[[], None]) -> None:
    """Stop users' code that would start CUDA. torch's compiler probes for it, and expects the ordinary error."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(GO_BETWEENS):
        frame = frame.f_back
    if runs_users_code(frame.f_globals):
        raise NotEmulated("the code reaches CUDA in a way that the CPU cannot stand in for")
    start_driver()


def _disguise(module: types.ModuleType, answers: Callable[[], Mapping[str, Any]]) -> None:
    """Give users' code these answers in place of the module's attributes. torch and Triton get the real ones."""

    class Disguised(types.ModuleType):
        def __getattribute__(self, name: str) -> Any:
            if not name.startswith("__") and _asks_as_user(sys._getframe(1).f_globals) and name in answers():
                return answers()[name]
            return super().__getattribute__(name)

    _change(module, "__class__", Disguised)


def _asks_as_user(scope: dict[str, Any]) -> bool:
    """The hooks look up attributes for rewritten code, whose module may come from `getattr(torch, x.device.type)`."""
    return scope is vars(hooks) or runs_users_code(scope)


# TorchScript parses a function's source afresh, and knows no hooks: there, the accelerator is renamed to the CPU.


def install_scripts() -> None:
    frontend: Any = torch.jit.frontend
    parse = frontend.parse_def

    def parse_for_the_cpu(function: Any) -> Any:
        parsed = parse(function)
        is_users = runs_users_code(getattr(function, "__globals__", {}))
        if is_users and rewriter.accelerators_named(rewriter.telling(parsed.ast)):
            for node in ast.walk(parsed.ast):
                _rename(node)
        return parsed

    frontend.parse_def = parse_for_the_cpu


def _rename(node: ast.AST) -> None:
    if isinstance(node, ast.Attribute):
        node.attr = ON_THE_CPU.get(node.attr, node.attr)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str) and DEVICE_NAME.fullmatch(node.value):
        node.value = "cpu"


# Operators that have kernels for an accelerator: the user's run on the CPU, and torch's own stop the call.


def install_operators() -> None:
    _prefer_accelerator_kernels()
    _libraries.append(torch.library.Library("_", "IMPL"))
    _libraries[0].fallback(_refuse, "CPU")


def _refuse(operator: Any, /, *args: Any, **kwargs: Any) -> NoReturn:
    """Called for an operator with no kernel for the CPU. A custom one with no kernel at all is a mistake."""
    if operator.namespace == "aten" or torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), "CUDA"):
        raise NotEmulated(f"{operator.name()} has no kernel for the CPU")
    raise NotImplementedError(f"Could not run '{operator.name()}': no kernel is registered for it")


def _prefer_accelerator_kernels() -> None:
    """Register a custom operator's accelerator kernel for the CPU, ahead of any CPU fallback that it has."""
    register = torch.library.Library.impl
    taken: set[tuple[str, str, str]] = set()

    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        slot = (library.ns, _short_name(op_name), DEVICE_KEYS.get(key, key))
        if key in DEVICE_KEYS and _asked_by_user():
            taken.add(slot)
            with warnings.catch_warnings(action="ignore"):  # torch warns that the CPU fallback is overridden
                register(library, op_name, fn, DEVICE_KEYS[key], **options | {"allow_override": True})
        elif slot not in taken:
            register(library, op_name, fn, dispatch_key, **options)

    torch.library.Library.impl = impl  # type: ignore[method-assign,assignment]


def _short_name(operator: Any) -> str:
    return (operator if isinstance(operator, str) else operator.name()).rpartition("::")[2]


def _asked_by_user() -> bool:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(REGISTRARS):
        frame = frame.f_back
    return runs_users_code(frame.f_globals)


# Stand-ins for `torch_npu`, `torch.npu` and their kind.


def install_vendors() -> None:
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

    # The name may be that of a class.

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type]:
        return (type(self.__name__.rpartition(".")[2], (), {"__new__": self.__call__}),)

    def __instancecheck__(self, value: Any) -> bool:
        return False

    def __or__(self, other: Any) -> Any:
        return self.__mro_entries__(())[0] | other

    __ror__ = __or__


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
