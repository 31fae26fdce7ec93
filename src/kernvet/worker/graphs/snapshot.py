"""All that a call can reach and change, so that a warm-up or an emulated capture can be taken back."""

import gc
import threading
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import _lru_cache_wrapper, partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from kernvet.process.blame import is_framework
from kernvet.tensors.transport import is_plain, raw_bytes

MOST_OBJECTS = 200_000  # a model that holds more is taken to have changed
PLAIN = (int, float, complex, str, bytes, type(None))


# State that a warm-up wrote and that no snapshot holds, such as what only a custom op can reach.


class Strays:
    """By storage, and weakly, so that what the call let go of is forgotten."""

    def __init__(self) -> None:
        self._written, self._made = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def written(self, tensors: Iterable[Tensor]) -> None:
        self._written.update((tensor.untyped_storage(), True) for tensor in filter(is_plain, tensors))

    def made(self, tensors: Iterable[Tensor]) -> None:
        self._made.update((tensor.untyped_storage(), True) for tensor in filter(is_plain, tensors))

    def beyond(self, held: Iterable[Tensor], results: Iterable[Tensor]) -> bool:
        """Whether it wrote to memory that outlives it, other than these and the results that it made."""
        known = {
            t.untyped_storage()._cdata for t in (*held, *(r for r in results if r.untyped_storage() in self._made))
        }
        if any(storage._cdata not in known for storage in self._written):
            gc.collect()  # a cycle may be all that keeps it
        return any(storage._cdata not in known for storage in self._written)


# The snapshot.


def is_ordinary(value: Any) -> bool:
    """A dense tensor that holds its own values, as a wrapper subclass does not."""
    return is_plain(value) and type(value).__torch_dispatch__ is Tensor.__torch_dispatch__


def window(tensor: Tensor) -> Hashable:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


class Snapshot:
    def __init__(self, *roots: Any) -> None:
        self._roots = roots
        self._marks, self._held = _survey(roots)  # held, so that no id or address is used again
        storages = {t.untyped_storage()._cdata: raw_bytes(t) for t in self._held if is_ordinary(t)}
        self.storages = [(storage, storage.clone()) for storage in storages.values()]

    def differs_only_in_values(self) -> bool:
        """Whether the same tensors are in the same places, and all else is as it was."""
        return len(self._held) <= MOST_OBJECTS and _survey(self._roots)[0] == self._marks

    def restore(self) -> None:
        """By bytes, which bumps no tensor's version."""
        for storage, saved in self.storages:
            storage.copy_(saved)


def _survey(roots: tuple[Any, ...]) -> tuple[list[Hashable], list[Any]]:
    marks, held, waiting = list[Hashable](), dict[int, Any](), deque(roots)
    while waiting and len(held) <= MOST_OBJECTS:
        marks.append(_mark(value := waiting.popleft()))
        if not isinstance(value, PLAIN) and id(value) not in held:
            held[id(value)] = value
            waiting.extend(members := list(_members(value)))
            marks.append(len(members))
    return marks, list(held.values())


def _mark(value: Any) -> Hashable:
    if isinstance(value, PLAIN):
        return value.hex() if isinstance(value, float) else value  # NaN equals nothing
    if isinstance(value, numpy.ndarray):
        return hash(value.tobytes())
    return window(value) if is_ordinary(value) else type(value) if isinstance(value, list | tuple) else id(value)


def _members(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from (part for item in value.items() for part in item)
    elif isinstance(value, list | tuple | set | deque):
        yield from value
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, ContextVar):
        yield value.get(None)
    elif isinstance(value, _lru_cache_wrapper):  # its results, in an order that a hit does not change
        yield from sorted((held for held in gc.get_referents(value) if not isinstance(held, PLAIN)), key=id)
    elif isinstance(value, FunctionType):
        yield from _reached_by(value)
    elif isinstance(value, type):
        yield from (member for kind in value.__mro__ if _is_users(kind.__module__) for member in vars(kind).values())
    elif isinstance(value, nn.Module | SimpleNamespace | threading.local) or _is_users(type(value).__module__):
        slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
        yield from (type(value), *getattr(value, "__dict__", {}).values(), *(getattr(value, n, None) for n in slots))


def _reached_by(function: FunctionType) -> Iterator[Any]:
    """Its closure, and the globals that it names, also in the user's other modules."""
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # an empty cell
            yield cell.cell_contents
    if _is_users(function.__module__):
        names = sorted(_names(function.__code__))
        found = [function.__globals__[name] for name in names if name in function.__globals__]
        modules = [vars(module) for module in found if isinstance(module, ModuleType) and _is_users(module.__name__)]
        yield from (*found, *(function.__defaults__ or ()), *(m[name] for m in modules for name in names if name in m))


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_users(module: Any) -> bool:
    """A framework's own objects are not searched."""
    return not is_framework(module)
