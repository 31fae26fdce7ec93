"""The builder's memory instructions: plain and block pointers, tensor descriptors and atomics.

Triton's releases pass different cache and ordering hints after the operands. Only `volatile` matters here.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from triton.runtime.interpreter import TensorHandle as Handle

from kernvet.runtime.interpreter import formats, memory
from kernvet.runtime.interpreter.device import device
from kernvet.runtime.interpreter.values import handle

_UPDATES: dict[str, Callable[..., np.ndarray]] = {
    **dict.fromkeys(["ADD", "FADD"], np.add),
    **dict.fromkeys(["MAX", "UMAX"], np.fmax),
    **dict.fromkeys(["MIN", "UMIN"], np.fmin),
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "XCHG": lambda _, new: new,
}


class Accesses:
    def create_addptr(self, pointers: Handle, offsets: Handle) -> Handle:
        return handle(memory.advance(pointers.data, offsets.data, pointers.dtype), pointers.dtype)

    def create_load(self, pointers: Handle, *hints: Any) -> Handle:
        return self.create_masked_load(pointers, None, None, *hints)

    def create_store(self, pointers: Handle, values: Handle, *_: Any) -> None:
        memory.store(pointers, values.data, None)

    def create_masked_load(self, pointers: Handle, mask: Any, other: Handle | None, *hints: Any, **_: Any) -> Handle:
        volatile = device.watch is not None and any(hint is True or getattr(hint, "name", "") == "CV" for hint in hints)
        loaded = memory.load(pointers, _array(mask), _array(other), volatile=volatile)
        return handle(loaded, pointers.dtype.element_ty)

    def create_masked_store(self, pointers: Handle, values: Handle, mask: Any, *_: Any) -> None:
        memory.store(pointers, values.data, _array(mask))

    def create_tensor_pointer_load(self, block: Any, checked_axes: Any, padding: Any, *_: Any) -> Handle:
        pointers, mask = block.materialize_pointers(checked_axes)
        return _padded_load(pointers, mask, padding)

    def create_descriptor_load(self, descriptor: Any, offsets: list[Handle], *_: Any) -> Handle:
        pointers, mask = descriptor.materialize_pointers(offsets)
        return _padded_load(pointers, mask, descriptor.padding)

    def create_descriptor_reduce(self, kind: Any, descriptor: Any, values: Handle, offsets: list[Handle]) -> None:
        pointers, mask = descriptor.materialize_pointers(offsets)
        self.create_atomic_rmw(kind, pointers, values, mask)

    def create_atomic_rmw(self, kind: Any, pointers: Handle, values: Handle, mask: Any, *_: Any) -> Handle:
        dtype, operation = pointers.dtype.element_ty, _UPDATES[kind.name]

        def update(old: np.ndarray, operand: np.ndarray) -> np.ndarray:
            return formats.encode(operation(formats.decode(old, dtype), formats.decode(operand, dtype)), dtype)

        return handle(memory.atomic(pointers, _array(mask), update, values.data), dtype)

    def create_atomic_cas(self, pointers: Handle, expected: Handle, values: Handle, *_: Any) -> Handle:
        dtype = pointers.dtype.element_ty
        if values.data.itemsize != formats.storage(dtype).itemsize:
            raise TypeError(f"atomic_cas puts {values.dtype} in {dtype}")
        found = memory.atomic(pointers, None, _swap_if_equal, expected.data, values.data)
        return handle(found.view(values.data.dtype), values.dtype)

    def create_atomic_poll(self, *_: Any) -> None:
        raise NotImplementedError("atomic_poll")


def _array(value: Any) -> np.ndarray | None:
    return value.data if isinstance(value, Handle) else value


def _padded_load(pointers: Handle, mask: Any, padding: Any) -> Handle:
    dtype = pointers.dtype.element_ty
    with_nan = padding is not None and padding.name == "PAD_NAN"
    other = formats.encode(np.array([np.nan]), dtype) if with_nan else None
    return handle(memory.load(pointers, _array(mask), other), dtype)


def _swap_if_equal(old: np.ndarray, expected: np.ndarray, new: np.ndarray) -> np.ndarray:
    bits = f"u{old.itemsize}"
    return np.where(old.view(bits) == expected.view(bits), new.view(old.dtype), old)
