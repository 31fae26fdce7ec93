"""Runs host code at a size that could not be afforded, on memory that is mapped and never touched.

An op that is large, or that reads what is not known, is not run: it gives blank tensors of the right layouts.
"""

import math
import mmap
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from kernvet.core.aborts import NotEmulated
from kernvet.numerics.formats import is_inexact
from kernvet.numerics.ops import bind, signature, tensors_in
from kernvet.numerics.shadow import Exits, Watcher, quick_meta
from kernvet.tensors.transport import custom_kernel, is_plain

LARGE = 2**22  # elements, beyond which an op is not worth running
MAPPED_BYTES = 2**20  # less comes from the heap: a process has only so many mappings
HEAVY_SETUP = 2**28  # bytes that an import and a constructor may make, if they are to be run for real
NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # so it may exceed the machine's memory
ZEROS = {"zeros", "zeros_like", "new_zeros"}
READS = {"tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__", "__reduce_ex__"}
BY_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Content(Enum):
    OWN = auto()  # an input, or what was there before the call, such as a weight
    MADE = auto()  # by an op that was run, from what was known
    UNWRITTEN = auto()
    UNKNOWN = auto()


@dataclass
class Storage:
    content: Content
    is_integer: bool = False
    is_blank: bool = False  # an input: it is read as zeros, unless it has a period
    period: np.ndarray | None = None  # the bytes that it repeats
    writable: float = math.inf  # the most bytes that can have been written since it was made
    written: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)  # from known values: places and bits

    @property
    def is_true(self) -> bool:
        """Whether reading it gives what a real call would."""
        return self.content in (Content.OWN, Content.MADE) and not (self.is_blank and self.period is None)

    def forget(self) -> None:
        self.content, self.writable, self.written = Content.UNKNOWN, math.inf, []


class Blanks(Watcher):
    """On an accelerator, where no launch can be sampled, the memory is real and every op is run."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        self._storages: dict[int, Storage] = {}  # by address
        self.misled = False  # the host's code has read values that are not the true ones
        self.tally, self.is_heavy = Tally(), True
        self._mapped = 0  # bytes
        self._reading = Exits(self._read, READS)

    def __enter__(self) -> Self:
        _open.append(self)
        self._reading.__enter__()
        return super().__enter__()

    def __exit__(self, *raised: Any) -> None:
        super().__exit__(*raised)
        self._reading.__exit__(*raised)
        _open.pop()

    def at(self, address: int) -> Storage:
        return self._storages.setdefault(address, Storage(Content.OWN))

    def of(self, tensor: Tensor) -> Storage:
        return self.at(tensor.untyped_storage().data_ptr())

    def is_whole(self, tensor: Tensor) -> bool:
        """Whether all its values are in place."""
        return self.of(tensor).is_true and not self.of(tensor).is_blank

    def make(self, like: Tensor, content: Content) -> Tensor:
        """With the layout of a tensor on the meta device."""
        if self._device != "cpu":
            return torch.empty_like(like, device=self._device)
        self._mapped += (size := like.untyped_storage().nbytes())
        memory = torch.zeros(size, dtype=torch.uint8, device="cpu") if size < MAPPED_BYTES else _mapped(size)
        made = torch.empty(0, dtype=like.dtype, device="cpu")
        self._enter(made.set_(memory.untyped_storage(), like.storage_offset(), like.shape, like.stride()), content)
        return made

    def settle(self) -> None:
        """What an import or a constructor has made is the model's own."""
        for storage in self._storages.copy().values():
            storage.content = Content.OWN if storage.content is Content.MADE else storage.content
            storage.writable = math.inf
        self.tally, self.is_heavy = Tally(), self._mapped > HEAVY_SETUP

    def launched(self) -> None:
        """A program that was not run may have written any tensor of this call's, through a table of pointers."""
        for storage in self._storages.copy().values():
            storage.content = Content.UNKNOWN if storage.content is Content.MADE else storage.content

    def _enter(self, tensor: Tensor, content: Content) -> None:
        is_integer = not is_inexact(tensor)
        writable = 0 if content is Content.UNWRITTEN else math.inf
        self._storages[address := tensor.untyped_storage().data_ptr()] = Storage(content, is_integer, writable=writable)
        weakref.finalize(tensor.untyped_storage(), self._storages.pop, address, None)  # no op shows its next owner

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs, known = kwargs or {}, signature(func)
        if self._device != "cpu":
            return func(*args, **kwargs)
        if kernel := custom_kernel(func, args, kwargs):
            with self:  # a custom op, which may launch
                return kernel()
        named = bind(func, args, kwargs)
        given = list(tensors_in(named))
        if known.name in ("resize", "resize_as"):
            raise NotEmulated("it resizes a tensor")
        if known.is_view or known.name == "set" or not all(map(is_plain, given)):
            return func(*args, **kwargs)
        read = [] if known.by_layout else given
        written = list(tensors_in([named[name] for name in known.writes(named)]))
        if all(map(self.is_whole, read)) and not known.is_empty and _is_small(func, args, kwargs, given):
            return self._run(func, args, kwargs, given, Content.MADE)
        if written:
            for tensor in written:
                self.of(tensor).forget()
            if func._schema.returns and all(each.alias_info for each in func._schema.returns):
                return written[0] if len(func._schema.returns) == 1 else tuple(written)
        return self._skip(func, args, kwargs, given)

    def _run(self, func: Any, args: tuple[Any, ...], kwargs: Any, given: Sequence[Tensor], content: Content) -> Any:
        returned, before = func(*args, **kwargs), {tensor.untyped_storage().data_ptr() for tensor in given}
        for tensor in filter(is_plain, tensors_in(returned)):
            if tensor.untyped_storage().data_ptr() not in before:
                self._enter(tensor, content)
        return returned

    def _skip(self, func: Any, args: tuple[Any, ...], kwargs: Any, given: Sequence[Tensor]) -> Any:
        known = signature(func)
        try:
            layouts = _on_meta(func, args, kwargs)
        except Exception as error:
            if not (BY_VALUES & set(func.tags) or isinstance(error, NotImplementedError)):
                raise
            if sum(tensor.numel() for tensor in given) > LARGE:
                raise NotEmulated(f"its {known.name}() needs the values") from None
            self.misled = True
            return self._run(func, args, kwargs, given, Content.UNKNOWN)
        content = Content.UNWRITTEN if known.is_empty else Content.MADE if known.name in ZEROS else Content.UNKNOWN
        return tree_map_only(Tensor, lambda like: self.make(like, content), layouts)

    def _read(self, tensor: Tensor, by: str) -> None:
        if is_plain(tensor) and not self.is_whole(tensor):
            if tensor.numel() > LARGE:
                raise NotEmulated(f"its {by}() needs the values")
            self.misled = True


@dataclass
class Tally:
    """Of the launches of one call."""

    launches: int = 0
    programs: int = 0
    sampled: int = 0  # programs that were run to their end
    spent: float = 0.0  # counted work
    projected: float = 0.0  # what all programs would take
    seen: dict[object, float] = field(default_factory=dict)  # the forms of launch that were sampled, with their work


_open: list[Blanks] = []


def current() -> Blanks | None:
    return _open[-1] if _open else None


def _mapped(size: int) -> Tensor:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | NO_RESERVE)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):  # or one element would cost 2 MiB
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=torch.uint8)


def _on_meta(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def hollow(tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    args, kwargs = tree_map_only(Tensor, hollow, (args, kwargs))
    if "device" in signature(func).positional:
        kwargs |= {"device": torch.device("meta")} | ({"generator": None} if "generator" in kwargs else {})
    with quick_meta():
        return func(*args, **kwargs)


def _is_small(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any], given: Sequence[Tensor]) -> bool:
    """Meta kernels are slow to load, so they are asked only where the result may be far larger than the operands."""
    sizes, named = [tensor.numel() for tensor in given], bind(func, args, kwargs)
    if isinstance(shape := named.get("size"), list | tuple):
        sizes = [math.prod(shape), *sizes]
    elif not given or (math.prod(sizes) > LARGE and not signature(func).written) or "repeats" in named:
        with suppress(Exception):
            sizes += [tensor.numel() for tensor in tensors_in(_on_meta(func, args, kwargs))]
    return max([0, *sizes]) <= LARGE
