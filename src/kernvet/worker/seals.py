"""The clocks, the comparisons and our own code, as they were before the candidate was imported."""

import statistics  # noqa: F401  to be sealed before a candidate imports it
import sys
import sysconfig
import timeit  # noqa: F401
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from operator import attrgetter, call, is_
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

CODE = attrgetter("__code__")


class Namespace:
    """Some names of one module or class, as they are now."""

    def __init__(self, title: str, holder: Any, names: Sequence[str]) -> None:
        self.title, self.holder, self.names, self.get = title, holder, names, vars(holder).get
        self.values = list(map(self.get, names))  # None for what a class inherits, until someone overrides it
        self.functions = {name: found for name in names if (found := _function(self.get(name)))}
        self.codes = list(map(CODE, self.functions.values()))

    def changed(self) -> list[tuple[str, Any]]:
        """Each with what it holds now."""
        replaced = [name for name, was in zip(self.names, self.values, strict=True) if self.get(name) is not was]
        functions = zip(self.functions.items(), self.codes, strict=True)
        recoded = [name for (name, function), was in functions if function.__code__ is not was]
        return [(f"{self.title}.{name}", self.get(name)) for name in dict.fromkeys([*replaced, *recoded])]


class Snapshot:
    """Of some namespaces, laid out flat: they are looked at after each call, and have hardly ever changed."""

    def __init__(self, spaces: Sequence[Namespace] = ()) -> None:
        self.spaces = spaces
        self._getters = [space.get for space in spaces for _ in space.names]
        self._names = [name for space in spaces for name in space.names]
        self._values = [value for space in spaces for value in space.values]
        self._functions = [function for space in spaces for function in space.functions.values()]
        self._codes = [code for space in spaces for code in space.codes]

    def changed(self) -> list[tuple[str, Any]]:
        values, codes = map(call, self._getters, self._names), map(CODE, self._functions)
        if all(map(is_, values, self._values)) and all(map(is_, codes, self._codes)):
            return []
        return [change for space in self.spaces for change in space.changed()]


class Latest:
    """The snapshot of what `find` gives. It is first taken in the fork server, and again only if that has changed."""

    def __init__(self, find: Callable[[Container[str]], Iterable[Namespace]]) -> None:
        self._find, self._snapshot, self._imported = find, Snapshot(), 0

    def now(self) -> Snapshot:
        spaces = self._snapshot.spaces
        new = [*self._find({space.title for space in spaces})] if len(sys.modules) != self._imported else []
        if (changed := self._snapshot.changed()) or new:
            old = [Namespace(s.title, s.holder, s.names) if changed and s.changed() else s for s in spaces]
            self._snapshot = Snapshot([*old, *new])
        self._imported = len(sys.modules)
        return self._snapshot


class Seals:
    """Our own code is much, so a worker seals it once, and checks it after given draws and timed turns."""

    def __init__(self, *, thorough: bool = True) -> None:
        self._libraries, self._own = LIBRARIES.now(), OUR_OWN.now() if thorough else Snapshot()
        self._hooks = _hooks()

    def evidence(self, *, thorough: bool = True) -> str:
        if broken := _broken([*self._libraries.changed(), *(self._own.changed() if thorough else ())]):
            return f"replaced {', '.join(broken[:LISTED])}"
        left = [
            hook
            for hook in _hooks()
            if hook is not None and _is_users(hook) and not any(hook is known for known in self._hooks)
        ]
        name = getattr(left[0], "__name__", type(left[0]).__name__) if left else ""
        return f"left {name} active, a mode or hook that intercepts the judge's own calls" if left else ""


def _broken(changed: Sequence[tuple[str, Any]]) -> list[str]:
    """An installed library may stand in for another, as torch_npu does for torch.cuda."""
    return [title for title, value in changed if title.startswith(OURS) or not _is_a_librarys(value)]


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


def _of_libraries(known: Container[str]) -> Iterator[Namespace]:
    """Of those that have been imported."""
    for title, names in WATCHED.items():
        top, *path = title.split(".")
        holder = reduce(lambda owner, name: owner and vars(owner).get(name), path, sys.modules.get(top))
        if holder and title not in known:
            yield Namespace(title, holder, names.split())


def _of_our_own(known: Container[str]) -> Iterator[Namespace]:
    for title in [name for name in sys.modules if name.startswith(OURS) and name not in known]:
        yield from _of_module(title)


def _of_module(title: str) -> Iterator[Namespace]:
    module = sys.modules[title]
    yield Namespace(title, module, [name for name, value in vars(module).items() if callable(value)])
    for name, value in vars(module).items():
        own = isinstance(value, type) and value.__module__ == title
        if own and (methods := [key for key, held in vars(value).items() if _function(held)]):
            yield Namespace(f"{title}.{name}", value, methods)


LIBRARIES, OUR_OWN = Latest(_of_libraries), Latest(_of_our_own)
