"""Nested arguments and outputs, taken apart into named tensors."""

import base64
import dataclasses
import io
import numbers
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch import Tensor

from kernvet.contracts.structure import kind
from kernvet.runtime.parcels import duplicate

DEEPEST = 32  # deeper than this, an output holds itself
LONGEST_TEXT = 80


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call: their tensors, and the frame that holds them.

    The frame is a pickle, and only ever travels from the oracle to a worker.
    """

    frame: str
    tensors: dict[str, Tensor]

    @classmethod
    def of(cls, args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Arguments":
        names: dict[int, str] = {}
        tensors = {}

        class Splitter(pickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                if not isinstance(value, Tensor) or value.layout != torch.strided:
                    return None
                name = names.setdefault(id(value), str(len(names)))
                tensors[name] = value
                return name

        frame = io.BytesIO()
        Splitter(frame).dump((args, kwargs))
        return cls(base64.b64encode(frame.getvalue()).decode(), tensors)

    def build(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        joiner = _Joiner(io.BytesIO(base64.b64decode(self.frame)))
        joiner.tensors = self.tensors
        return joiner.load()

    def on(self, device: str) -> "Arguments":
        """A copy, which a call may write to."""
        return Arguments(self.frame, duplicate(self.tensors, device))

    def call(self, model: Any) -> Any:
        """Without gradients."""
        args, kwargs = self.build()
        with torch.no_grad():
            return model(*args, **kwargs)


class _Joiner(pickle.Unpickler):
    tensors: dict[str, Tensor]

    def persistent_load(self, name: str) -> Tensor:
        return self.tensors[name]


@dataclass(frozen=True)
class Outputs:
    """What calls returned, by path. Tuples and lists count as one kind, and Python numbers become tensors."""

    tensors: dict[str, Tensor]
    kinds: dict[str, str]  # of every leaf, tensor or not

    @classmethod
    def of(cls, values: Mapping[str, Any], *, copy: bool = True) -> "Outputs":
        tensors, kinds = {}, {}
        for path, leaf in (found for root, value in values.items() for found in leaves(value, root)):
            tensor, kinds[path] = _as_tensor(leaf, copy)
            if tensor is not None:
                tensors[path] = tensor
        return cls(tensors, kinds)

    def __or__(self, other: "Outputs") -> "Outputs":
        return Outputs(self.tensors | other.tensors, self.kinds | other.kinds)


def leaves(value: Any, path: str, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if type(value) is Tensor:
        yield path, value
        return
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if depth > DEEPEST or not isinstance(value, Mapping | list | tuple) or not value:
        yield path, value
        return
    for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
        yield from leaves(item, f"{path}[{key!r}]", depth + 1)


def _as_tensor(leaf: Any, copy: bool) -> tuple[Tensor | None, str]:
    if isinstance(leaf, numpy.ndarray) and leaf.dtype.kind in "biufc":
        tensor = torch.from_numpy(leaf.copy())
        return tensor, kind(tensor).replace("tensor", "array")
    if isinstance(leaf, Tensor):
        if leaf.is_meta or leaf.is_nested:
            return None, "a meta tensor" if leaf.is_meta else "a nested tensor"
        dense = leaf.dequantize() if leaf.is_quantized else leaf.to_dense() if leaf.layout != torch.strided else leaf
        values = dense.detach().resolve_conj().resolve_neg()
        return values.clone(memory_format=torch.contiguous_format) if copy else values, kind(dense)
    for category, dtype, name in _NUMBERS:
        if isinstance(leaf, category) and (dtype != torch.int64 or abs(leaf) < 2**63):
            return torch.tensor(leaf, dtype=dtype, device="cpu"), name
    if isinstance(leaf, Mapping | list | tuple):
        return None, "an empty container"
    plain = leaf is None or isinstance(leaf, str | bytes | int | torch.dtype)
    return None, repr(leaf)[:LONGEST_TEXT] if plain else f"an object of type {type(leaf).__name__}"


_NUMBERS: list[tuple[Any, torch.dtype, str]] = [
    (bool | numpy.bool_, torch.bool, "a bool"),
    (numbers.Integral, torch.int64, "an int"),
    (numbers.Real, torch.float64, "a float"),
    (numbers.Complex, torch.complex128, "a complex number"),
]
