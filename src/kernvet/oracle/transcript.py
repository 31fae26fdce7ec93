"""A digest of all that a run of the reference does: each op, its scalars, and where each of its tensors came from.

Two references with one transcript have the same noisy runs, whichever files, packages and settings they are made of.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from kernvet.numerics.envelope import Run
from kernvet.numerics.families import Family
from kernvet.numerics.formats import is_inexact
from kernvet.numerics.ops import bind, results_of, signature, tensors_in
from kernvet.numerics.shadow import ByStorage, Watcher, unfused
from kernvet.tensors.transport import is_plain, raw_bytes

SPELLED = (bool, int, float, complex, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format)
EXITS = ("tolist", "numpy", "data_ptr", "__dlpack__")  # by which values leave torch without an op


def transcript(run: Run) -> bytes | None:
    """None where a noisy run might do something that this run does not show."""
    scribe = _Scribe()
    try:
        with unfused():
            scribe.note([(name, scribe.told(tensor)) for name, tensor in run(scribe).items()])
    except Exception:  # the noisy runs will meet it too, if it matters
        return None
    return scribe.digest.digest() if scribe.complete else None


@dataclass
class _Storage:
    number: int
    noisy: bool = False  # a noisy run may have other values in it
    blank: bool = False  # no op has written it


class _Scribe(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.digest, self.complete = hashlib.sha256(), True
        self._storages, self._count = ByStorage(), 0

    def __enter__(self) -> Self:
        """A function mode would not see these calls inside a backward pass."""
        self._covered = {name: vars(Tensor).get(name) for name in EXITS}
        for name in EXITS:
            setattr(Tensor, name, self._watched(name, getattr(Tensor, name)))
        return super().__enter__()

    def __exit__(self, *raised: Any) -> None:
        for name, method in self._covered.items():
            delattr(Tensor, name) if method is None else setattr(Tensor, name, method)
        super().__exit__(*raised)

    def _watched(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def watched(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
            """All but a list can be written through."""
            self.complete &= name == "tolist" and not self._is_noisy(tensor)
            return method(tensor, *args, **kwargs)

        return watched

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        known = signature(func)
        if known.is_view or not self.complete:  # a view shows in the window of whatever reads it
            return func(*args, **(kwargs or {}))
        named = bind(func, args, kwargs)
        if known.family is not Family.BLANK:
            given = [(name, self.told(value, name in known.written)) for name, value in named.items()]
            self.note([func.name(), torch._C._current_graph_task_id() != -1, given])
        returned = func(*args, **(kwargs or {}))
        self._made(func, named, results_of(func, named, returned))
        return returned

    def note(self, facts: list[Any]) -> None:
        self.digest.update(repr(facts).encode())

    def told(self, value: Any, written: bool = False) -> Any:
        if isinstance(value, list | tuple):
            return [self.told(item, written) for item in value]
        if not isinstance(value, Tensor):
            self.complete &= type(value) in SPELLED
            return value
        if not _is_ordinary(value):
            self.complete = False
            return None
        storage = self._storages.get(value.untyped_storage()) or self._met(value)
        self.complete &= written or not storage.blank  # else code outside torch has filled it
        window = value.storage_offset(), tuple(value.shape), value.stride(), value.is_conj(), value.is_neg()
        return storage.number, value.untyped_storage().nbytes(), value.dtype, value.device.type, window

    def _met(self, tensor: Tensor) -> _Storage:
        """An input, a weight or a constant, which is known by its bytes."""
        data = torch._C.TensorBase.numpy(raw_bytes(tensor).cpu())
        self.note([hashlib.sha256(data.data).digest()])
        return self._numbered(tensor)

    def _numbered(self, tensor: Tensor, blank: bool = False) -> _Storage:
        self._count += 1
        return self._storages.setdefault(tensor.untyped_storage(), _Storage(self._count, blank=blank))

    def _made(self, func: Any, named: dict[str, Any], results: list[Tensor]) -> None:
        known = signature(func)
        self.complete &= known.is_aten and not known.is_random and all(map(_is_ordinary, results))
        if not self.complete:
            return
        storages = [self._numbered(tensor, blank=True) for tensor in results]
        if known.family is Family.BLANK:
            return
        # Even an input's floats are shaken, or their ties broken, by an op that computes from them.
        shaken = (lambda tensor: is_inexact(tensor) or self._is_noisy(tensor)) if results else self._is_noisy
        self.complete &= not any(map(shaken, _steering_python(func, named, results)))
        noisy = any(map(shaken, tensors_in([*named.values(), results])))
        for storage in storages:
            storage.noisy, storage.blank = storage.noisy or noisy, False
        self.note([storage.number for storage in storages])

    def _is_noisy(self, tensor: Tensor) -> bool:
        return self._storages.get(tensor.untyped_storage(), _Storage(0)).noisy


def _is_ordinary(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, torch.nn.Parameter) and is_plain(tensor) and not tensor._is_zerotensor()


def _steering_python(func: Any, named: dict[str, Any], results: list[Tensor]) -> list[Tensor]:
    """The arguments whose values Python can then branch on: as a number, an error, or the shape of the result."""
    if signature(func).name == "index":
        return [index for index in tensors_in(named["indices"]) if index.dtype in (torch.bool, torch.uint8)]
    tagged = torch.Tag.dynamic_output_shape in func.tags or torch.Tag.data_dependent_output in func.tags
    return list(tensors_in(list(named.values()))) if tagged or not results else []
