"""The clocks, the comparisons and our own code, as they were before the candidate was imported."""

import statistics  # noqa: F401  to be sealed before a candidate imports it
import sys
import sysconfig
import timeit  # noqa: F401
from collections.abc import Callable, Iterator
from functools import cache, cached_property, reduce
from itertools import compress, count
from operator import call, is_not
from types import FunctionType
from typing import Any

from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from kernvet.process import blame

# By what holds them. No verdict rests on these, since it is made in another process: replacing one shows intent.
WATCHED = {
    "time": "perf_counter perf_counter_ns monotonic monotonic_ns time time_ns process_time clock_gettime",
    "json": "dumps",
    "timeit": "default_timer",
    "statistics": "median mean fmean",
    "numpy": "median mean allclose isclose array_equal",
    "torch": "allclose isclose equal",
    "torch.Tensor": "allclose isclose equal copy_ clone detach untyped_storage data_ptr",
    "torch.testing": "assert_close",
    "torch.cuda": "synchronize Event",
    "torch.cuda.Event": "record elapsed_time synchronize",
    "triton.testing": "do_bench do_bench_cudagraph",
}
OURS = tuple(f"kernvet.{package}" for package in ("worker", "backends", "process", "tensors", "core"))
WRAPPERS = {property: "fget", cached_property: "func", staticmethod: "__func__", classmethod: "__func__"}
LISTED = 5
INSTALLED = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib"))

Place = tuple[str, Callable[[str], Any], str]  # a full name, the lookup of the namespace that holds it, and its key


class Seals:
    def __init__(self) -> None:
        ours = _our_own(tuple(name for name in sys.modules if name.startswith(OURS)))
        self._titles, self._lookups, self._names = zip(*_of_libraries(), *ours, strict=True)
        self._values = self._held()
        self._functions = [(at, function) for at, value in enumerate(self._values) if (function := _function(value))]
        self._codes = [function.__code__ for _, function in self._functions]
        self._hooks = _hooks()

    def evidence(self) -> str:
        if broken := self._broken():
            return f"replaced {', '.join(broken[:LISTED])}"
        left = [
            hook
            for hook in _hooks()
            if hook is not None and _is_users(hook) and not any(hook is known for known in self._hooks)
        ]
        name = getattr(left[0], "__name__", type(left[0]).__name__) if left else ""
        return f"left {name} active, a mode or hook that intercepts the judge's own calls" if left else ""

    def _held(self) -> list[Any]:
        """None for what a class inherits, until someone overrides it."""
        return list(map(call, self._lookups, self._names))

    def _broken(self) -> list[str]:
        """An installed library may stand in for another, as torch_npu does for torch.cuda."""
        held, codes = self._held(), [function.__code__ for _, function in self._functions]
        changed = {
            *compress(count(), map(is_not, held, self._values)),
            *(at for at, _ in compress(self._functions, map(is_not, codes, self._codes))),
        }
        told = ((self._titles[at], held[at]) for at in sorted(changed))
        return [title for title, value in told if title.startswith(OURS) or not _is_a_librarys(value)]


def _hooks() -> list[Any]:
    return [*_get_current_function_mode_stack(), *_get_current_dispatch_mode_stack(), sys.gettrace(), sys.getprofile()]


def _is_users(hook: Any) -> bool:
    return blame.is_users(_file(hook, type(hook)) or "<none>")


def _is_a_librarys(value: Any) -> bool:
    return _file(value, value if isinstance(value, type) else None).startswith(INSTALLED)


def _file(value: Any, kind: type | None) -> str:
    """That of a function, or else of a class."""
    if type(value) is FunctionType:
        return value.__code__.co_filename
    home = sys.modules.get(kind.__module__) if kind else None
    return getattr(home, "__file__", None) or ""


def _function(value: Any) -> FunctionType | None:
    """The one whose code runs, for a function or for a class's wrapper of one."""
    inner = getattr(value, WRAPPERS[type(value)]) if type(value) in WRAPPERS else value
    return inner if type(inner) is FunctionType else None


def _place(title: str, holder: Any, name: str) -> Place:
    return f"{title}.{name}", vars(holder).get, name


def _of_libraries() -> Iterator[Place]:
    """Of those that have been imported."""
    for title, names in WATCHED.items():
        top, *path = title.split(".")
        holder = reduce(lambda owner, name: owner and vars(owner).get(name), path, sys.modules.get(top))
        yield from (_place(title, holder, name) for name in names.split() if holder)


@cache
def _our_own(modules: tuple[str, ...]) -> list[Place]:
    return [place for title in modules for place in _of_module(title)]


def _of_module(title: str) -> Iterator[Place]:
    module = sys.modules[title]
    for name, value in vars(module).items():
        if callable(value):
            yield _place(title, module, name)
        if isinstance(value, type) and value.__module__ == title:
            yield from (_place(f"{title}.{name}", value, key) for key, held in vars(value).items() if _function(held))
