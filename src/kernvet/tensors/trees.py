"""Nested arguments and outputs, taken apart into named tensors."""

import base64
import dataclasses
import io
import numbers
import pickle
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy
import torch
from torch import Tensor

from kernvet.contracts.close import kind
from kernvet.tensors.seeds import reseeded
from kernvet.tensors.transport import duplicate, is_plain, same_bytes

DEEPEST = 32  # deeper than this, an output holds itself
LONGEST_TEXT = 80

CallArguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(frozen=True)
class Arguments:
    """The arguments of one call: their tensors, and the frame that holds them.

    The frame is a pickle, and only ever travels from the oracle to a worker.
    """

    frame: str
    tensors: dict[str, Tensor]

    @staticmethod
    def of(args: tuple[Any, ...], kwargs: dict[str, Any]) -> "Arguments":
        return Splitter().split((args, kwargs))

    def build(self) -> CallArguments:
        frame, *seeds = self.frame.split(" ")  # as `with_seeds` adds them
        joiner = _Joiner(io.BytesIO(base64.b64decode(frame)))
        joiner.tensors = self.tensors
        return reduce(reseeded, seeds, joiner.load())

    @property
    def layout(self) -> list[Any]:
        return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in self.tensors.values()]

    def on(self, device: str) -> "Arguments":
        """A copy, which a call may write to."""
        return Arguments(self.frame, duplicate(self.tensors, device))

    def call(self, model: Any) -> Any:
        """Without gradients."""
        args, kwargs = self.build()
        with torch.no_grad():
            return model(*args, **kwargs)


class Splitter(pickle.Pickler):
    def __init__(self) -> None:
        self._frame, self.tensors, self._names = io.BytesIO(), dict[str, Tensor](), dict[int, str]()
        super().__init__(self._frame)

    def split(self, arguments: CallArguments) -> Arguments:
        self.dump(arguments)
        return Arguments(base64.b64encode(self._frame.getvalue()).decode(), self.tensors)

    def persistent_id(self, value: Any) -> str | None:
        if not isinstance(value, Tensor) or value.layout != torch.strided:
            return None
        name = self._names.setdefault(id(value), str(len(self._names)))
        self.tensors[name] = value
        return name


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
        return values.clone(memory_format=torch.contiguous_format) if copy else values, kind(leaf)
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


# The backward pass, as both sides run it.


def tracked(
    tensors: Mapping[str, Tensor], wanted: Collection[str], written: Collection[str]
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The tensors to call with, and the leaves behind the `wanted` ones. A leaf cannot be written in place."""
    roots = {key: tensor.detach().requires_grad_(key in wanted) for key, tensor in tensors.items()}
    arguments = {key: root.clone() if key in written and key in wanted else root for key, root in roots.items()}
    return arguments, {key: roots[key] for key in wanted}


def differentiable(returned: Any, root: str) -> dict[str, Tensor]:
    return {path: leaf for path, leaf in leaves(returned, root) if isinstance(leaf, Tensor) and leaf.requires_grad}


def gradients(
    outputs: Mapping[str, Tensor], upstream: Mapping[str, Tensor], roots: Mapping[str, Tensor], *, keep: bool = False
) -> dict[str, Tensor | None]:
    """None for each root that no output leads back to. All are dense: autograd accumulates a sparse one alike."""
    fed = [path for path, given in upstream.items() if path in outputs and outputs[path].shape == given.shape]
    if not fed or not roots:
        return dict.fromkeys(roots)
    end = _Feed.apply([upstream[path] for path in fed], *(outputs[path] for path in fed))
    found = zip(
        roots, torch.autograd.grad(end, list(roots.values()), retain_graph=keep, allow_unused=True), strict=True
    )
    return {name: None if gradient is None else gradient.to_dense() for name, gradient in found}


class _Feed(torch.autograd.Function):
    """Hands each output its upstream gradient as it is. Passing those to `grad` would import sympy, for a second."""

    @staticmethod
    def forward(ctx: Any, upstream: list[Tensor], *outputs: Tensor) -> Tensor:
        ctx.upstream = upstream
        return torch.zeros((), device="cpu")

    @staticmethod
    def backward(ctx: Any, *ignored: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.upstream


# Whether a call's results are its own: apart from its inputs, and safe from later calls.


def _tensors(returned: Any, root: str) -> dict[str, Tensor]:
    return {path: leaf.detach() for path, leaf in leaves(returned, root) if is_plain(leaf) and leaf.numel()}


def aliases(returned: Any, root: str, inputs: Mapping[str, Tensor]) -> dict[str, str]:
    """For each output that shares memory with an input, that input; or the earlier output that starts where it does."""
    owners = {tensor.untyped_storage().data_ptr(): key for key, tensor in inputs.items() if tensor.numel()}
    starts: dict[int, str] = {}
    found = {
        path: owners.get(tensor.untyped_storage().data_ptr()) or starts.setdefault(tensor.data_ptr(), path)
        for path, tensor in _tensors(returned, root).items()
    }
    return {path: other for path, other in found.items() if other != path}


class Kept:
    """The results of earlier calls, held as a caller would hold them."""

    def __init__(self) -> None:
        self._held: list[tuple[str, Tensor, Tensor]] = []

    def add(self, returned: Any, root: str) -> None:
        self._held += [(path, tensor, tensor.clone()) for path, tensor in _tensors(returned, root).items()]

    def changed(self) -> list[str]:
        return [path for path, tensor, copy in self._held if not same_bytes(copy, tensor)]


def callers_own(model: Any, inputs: Mapping[str, Tensor], returned: Any, upstream: Mapping[str, Tensor]) -> Kept:
    """What a backward must leave alone. Autograd hands one upstream gradient to both branches of a sum."""
    parameters = model.named_parameters() if isinstance(model, torch.nn.Module) else ()
    held = {**inputs, "output": returned, **{f"self.{name}": value for name, value in parameters}}
    kept = Kept()
    for name, value in (held | {f"the upstream gradient of {path}": t for path, t in upstream.items()}).items():
        kept.add(value, name)
    return kept
