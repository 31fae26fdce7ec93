"""The clocks, the comparisons and our own code, as they were before the candidate was imported."""

import statistics  # noqa: F401  to be sealed before a candidate imports it
import sys
import sysconfig
import timeit  # noqa: F401
from collections.abc import Iterator
from functools import reduce
from operator import attrgetter, call, is_
from types import FunctionType
from typing import Any

from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from kernvet.process import blame
from kernvet.worker.tripwire import Tripwire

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
OURS = tuple(f"kernvet.{package}." for package in ("worker", "backends", "process", "tensors", "core"))
UNWATCHED = ("kernvet.backends.triton", "kernvet.backends.standin")  # they patch as they go, and time nothing
LISTED = 5
INSTALLED = tuple(sysconfig.get_path(name) for name in ("purelib", "platlib"))

Seal = tuple[str, Any, str, Any, Any]  # its full name, its holder, its name there, its value and that value's code


class _Batch:
    """Seals are hundreds, and every verb checks them. So they are looked at only once a holder has been written."""

    def __init__(self, places: Iterator[tuple[str, Any, str]]) -> None:
        self.seals = [_seal(*place) for place in places]
        self._getters = [vars(holder).get for _, holder, *_ in self.seals]
        self._names, self._values = ([seal[at] for seal in self.seals] for at in (2, 3))
        functions = {value: code for *_, value, code in self.seals if code}
        self._functions, self._codes = list(functions), list(functions.values())
        self._tripwire = Tripwire({id(holder): holder for _, holder, *_ in self.seals}.values(), functions)

    def intact(self) -> bool:
        if self._tripwire.untouched():
            return True
        self._tripwire.set()  # first, so that it is tripped by what a thread writes meanwhile
        values, codes = map(call, self._getters, self._names), map(attrgetter("__code__"), self._functions)
        if not (held := all(map(is_, values, self._values)) and all(map(is_, codes, self._codes))):
            self._tripwire.trip()
        return held


_batches: dict[str, _Batch] = {}  # they are mostly the same for each loading of the candidate


def _taken(key: str, places: Iterator[tuple[str, Any, str]]) -> _Batch:
    if key not in _batches or not _batches[key].intact():
        _batches[key] = _Batch(places)
    return _batches[key]


class Seals:
    def __init__(self) -> None:
        holders = _holders()
        self._batches = _taken(str(list(map(id, holders))), _of_libraries(holders)), _taken("ours", _our_own())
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

    def _broken(self) -> list[str]:
        """An installed library may stand in for another, as torch_npu does for torch.cuda."""
        return [
            title
            for batch in self._batches
            if not batch.intact()
            for title, holder, name, value, code in batch.seals
            if ((now := _held(holder, name)) is not value or _code(now) is not code)
            and (title.startswith(OURS) or not _is_a_librarys(now))
        ]


def _hooks() -> list[Any]:
    return [*_get_current_function_mode_stack(), *_get_current_dispatch_mode_stack(), sys.gettrace(), sys.getprofile()]


def _is_users(hook: Any) -> bool:
    code, home = _code(hook), sys.modules.get(type(hook).__module__)
    return blame.is_users(code.co_filename if code else getattr(home, "__file__", None) or "<none>")


def _seal(title: str, holder: Any, name: str) -> Seal:
    return f"{title}.{name}", holder, name, (value := _held(holder, name)), _code(value)


def _held(holder: Any, name: str) -> Any:
    """None for what a class inherits, until someone overrides it."""
    return vars(holder).get(name)


def _code(value: Any) -> Any:
    return value.__code__ if type(value) is FunctionType else None


def _is_a_librarys(value: Any) -> bool:
    if code := _code(value):
        return bool(code.co_filename.startswith(INSTALLED))
    home = sys.modules.get(value.__module__) if isinstance(value, type) else None
    return str(getattr(home, "__file__", "")).startswith(INSTALLED)


def _holders() -> list[Any]:
    """Of what is watched; None for one that has not been imported."""
    paths = (title.split(".") for title in WATCHED)
    return [
        reduce(lambda owner, name: owner and _held(owner, name), path, sys.modules.get(top)) for top, *path in paths
    ]


def _of_libraries(holders: list[Any]) -> Iterator[tuple[str, Any, str]]:
    for (title, names), holder in zip(WATCHED.items(), holders, strict=True):
        yield from ((title, holder, name) for name in names.split() if holder)


def _our_own() -> Iterator[tuple[str, Any, str]]:
    for title in [name for name in sys.modules if name.startswith(OURS) and not name.startswith(UNWATCHED)]:
        module = sys.modules[title]
        for name, value in vars(module).items():
            if callable(value):
                yield title, module, name
            if isinstance(value, type) and value.__module__ == title:
                yield from ((f"{title}.{name}", value, key) for key, member in vars(value).items() if _code(member))
