"""Wrappers by which a caller says what an argument is for. Each returns a tensor on the same memory."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import torch
from torch import Tensor

from kernvet.contracts.comparison import FINITE_BYTE
from kernvet.tensors.transport import duplicate, is_plain

ATTRIBUTE = "_kernvet_promise"


class Writing(StrEnum):
    OUT = "kv.Out"
    IN_OUT = "kv.InOut"
    SCRATCH = "kv.Scratch"


class Varying(StrEnum):
    FREE = "kv.Free"
    FIXED = "kv.Fixed"
    INDEX = "kv.Index"


@dataclass(frozen=True)
class Promise:
    writing: Writing | None = None
    contract: Any = None
    varying: Varying | None = None
    pad: int | None = None
    dense_axes: int = 0  # so many of the last are contiguous

    @property
    def keeps_values(self) -> bool:
        return self.varying is Varying.FIXED or self.writing is Writing.OUT

    @property
    def is_judged(self) -> bool:
        return self.writing in (Writing.OUT, Writing.IN_OUT)


def Out(t: Tensor, contract: Any = None) -> Tensor:
    """Only written. What it holds before the call means nothing, and is replaced by garbage."""
    return _wrapped(Writing.OUT, t, writing=Writing.OUT, contract=contract)


def InOut(t: Tensor, contract: Any = None) -> Tensor:
    """Read and written. What it holds after the call is judged like an output."""
    return _wrapped(Writing.IN_OUT, t, writing=Writing.IN_OUT, contract=contract)


def Scratch(t: Tensor) -> Tensor:
    """Either side may write it, and what it holds after the call is not judged."""
    return _wrapped(Writing.SCRATCH, t, writing=Writing.SCRATCH)


def Free(t: Tensor) -> Tensor:
    """It may take any values, whatever the given ones look like."""
    return _wrapped(Varying.FREE, t, varying=Varying.FREE)


def Fixed(t: Tensor) -> Tensor:
    """No probe changes its values."""
    return _wrapped(Varying.FIXED, t, varying=Varying.FIXED)


def Index(t: Tensor, *, pad: int | None = None) -> Tensor:
    """Indices, which may point anywhere along their axis. Any of them may be `pad`, which the reference must handle."""
    wrapped = _wrapped(Varying.INDEX, t, varying=Varying.INDEX, pad=pad)
    if t.is_floating_point() or t.is_complex() or t.dtype == torch.bool:
        raise TypeError(f"kv.Index takes integers, not {t.dtype}.")
    if pad is not None and not (type(pad) is int and torch.iinfo(t.dtype).min <= pad <= torch.iinfo(t.dtype).max):
        raise ValueError(f"kv.Index(pad=) takes an integer that {t.dtype} holds, not {pad!r}.")
    return wrapped


def Contiguous(t: Tensor, *, axes: int = 1) -> Tensor:
    """Its last `axes` axes are always contiguous. The others may have any strides."""
    wrapped = _wrapped("kv.Contiguous", t, dense_axes=axes)
    if type(axes) is not int or not 1 <= axes <= t.dim():
        raise ValueError(f"kv.Contiguous(axes=) takes 1 to {t.dim()} for this tensor, not {axes!r}.")
    if not is_dense_within(t, axes):
        raise ValueError(f"kv.Contiguous was given a tensor that is not: its strides are {t.stride()}.")
    return wrapped


def _wrapped(name: str, tensor: Tensor, **told: Any) -> Tensor:
    if not is_plain(tensor):
        raise TypeError(f"{name} takes a dense tensor, not {type(tensor).__name__}.")
    before = promise_of(tensor)
    for kind in told.keys() & {"writing", "varying"}:
        if getattr(before, kind) not in (None, told[kind]):
            raise ValueError(f"{name} contradicts {getattr(before, kind)}.")
    marked = tensor.requires_grad and tensor.is_leaf and not isinstance(tensor, torch.nn.Parameter)
    alias = tensor.detach().requires_grad_(marked)
    setattr(alias, ATTRIBUTE, replace(before, **told))
    return alias


def promise_of(tensor: Any) -> Promise:
    return getattr(tensor, ATTRIBUTE, NOTHING)


NOTHING = Promise()


def promises_of(tensors: Mapping[str, Tensor]) -> dict[str, Promise]:
    return {name: promise for name, tensor in tensors.items() if (promise := promise_of(tensor)) is not NOTHING}


def is_dense_within(tensor: Tensor, axes: int) -> bool:
    return not tensor.numel() or tensor[(0,) * (tensor.dim() - axes)].is_contiguous()


def with_garbage(tensors: Mapping[str, Tensor], promises: Mapping[str, Promise]) -> dict[str, Tensor]:
    """The same on both sides, and finite, or a NaN that a reference passed on would hide every fault."""
    blank = {name: p.writing for name, p in promises.items() if p.writing in (Writing.OUT, Writing.SCRATCH)}
    if not blank:
        return dict(tensors)
    copies = duplicate(tensors)
    read = {t.untyped_storage()._cdata: t for name, t in copies.items() if name not in blank}
    for name, writing in blank.items():
        tensor = copies[name].detach()
        if tensor.untyped_storage()._cdata in read or not all(tensor.stride()):  # as in `f(x, out=kv.Out(x))`
            continue
        if writing is Writing.OUT:
            tensor.copy_(_garbage(tensor))
        elif tensor.is_floating_point() and tensor.itemsize > 1:
            tensor.nan_to_num_(0, 0, 0)
    for name, promise in promises.items():
        setattr(copies[name], ATTRIBUTE, promise)
    return copies


def _garbage(like: Tensor) -> Tensor:
    """High and low by turns, since a maximum or an `or` hides the one, and a minimum or an `and` the other."""
    found = torch.full((like.numel(), like.itemsize), FINITE_BYTE, dtype=torch.uint8, device=like.device)
    found[1::2] = 0 if like.dtype == torch.bool else FINITE_BYTE | 0x80
    return (found.bool() if like.dtype == torch.bool else found.view(like.dtype)).view(like.shape)
