"""One aten call, with its arguments by name, that can be run again on other values."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.families import FAMILIES, UNDECLARED_WRITES, Family
from kernvet.numerics.formats import is_inexact
from kernvet.numerics.products import NAMES, product

# A picked index is tagged with its pick's number times this, plus its slot. Constants that `where` adds are less.
TAG_STRIDE = 2**40
COMPUTED = 2**61  # added to the tag of an integer that was computed from a picked index
PRODUCTS_AN_ELEMENT = 64  # multiply-adds of a matrix product that take as long


@dataclass(frozen=True)
class Signature:
    """What is known of an op before it is called."""

    name: str
    family: Family
    positional: tuple[str, ...]
    defaults: Mapping[str, Any]
    written: tuple[str, ...]
    outs: tuple[str, ...]
    is_view: bool
    is_random: bool
    is_aten: bool
    is_empty: bool  # it makes a tensor, and leaves it unwritten
    by_layout: bool  # it reads no values: the tensor that it is given lends its shape, dtype or device

    def writes(self, args: Mapping[str, Any]) -> list[str]:
        """The arguments that a call writes. Outside training, a norm only reads its running statistics."""
        if not self.written:
            return []
        only_read = args.get("training") is False
        return [name for name in self.written if name in args and not (only_read and name.startswith("running_"))]


# By identity, since an op hashes itself in Python. Holding the op keeps its identity its own.
_signatures: dict[int, tuple[Any, Signature]] = {}


def signature(func: Any) -> Signature:
    if (key := id(func)) not in _signatures:
        _signatures[key] = func, _signature(func)
    return _signatures[key][1]


def _signature(func: Any) -> Signature:
    name = func.overloadpacket.__name__.removesuffix("_")
    arguments, family = func._schema.arguments, FAMILIES.get(name, Family.FUNCTION)
    written = tuple(a.name for a in arguments if a.alias_info and a.alias_info.is_write)
    return Signature(
        name=name,
        family=family,
        positional=tuple(a.name for a in arguments),
        defaults={a.name: a.default_value for a in arguments},
        written=written + UNDECLARED_WRITES.get(name, ()),
        outs=tuple(a.name for a in arguments if a.is_out),
        is_view=func.is_view or torch.Tag.inplace_view in func.tags,
        is_random=torch.Tag.nondeterministic_seeded in func.tags,
        is_aten=func.namespace == "aten",
        is_empty=family is Family.BLANK and name not in ("resize", "set"),
        by_layout=name.endswith("_like") or name.startswith("new_"),
    )


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def tensors_in(value: Any) -> Iterator[Tensor]:
    """In an op's result, or in its arguments, which may be by name."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, Tensor):
                yield item
            elif isinstance(item, (list, tuple)):
                yield from tensors_in(item)


def map_tensors(change: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [map_tensors(change, item) for item in value]
    return change(value) if isinstance(value, Tensor) else value


def bind(func: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any] | None) -> dict[str, Any]:
    return {**dict(zip(signature(func).positional, args, strict=False)), **(kwargs or {})}


def results_of(func: Any, args: Mapping[str, Any], returned: Any) -> list[Tensor]:
    """What a call returned, followed by whatever else it wrote."""
    results = list(tensors_in(returned))
    if not (names := signature(func).writes(args)):
        return results
    written = tensors_in([args[name] for name in names])
    return results + [t for t in written if not any(t is r for r in results)]


@dataclass
class Op:
    """A call whose float arguments are float64. Running it changes none of them."""

    func: Any
    args: dict[str, Any]
    dtype: torch.dtype  # of the reference's own first result
    signature: Signature = field(init=False)
    _floats: list[str] | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.signature = signature(self.func)

    @property
    def floats(self) -> list[str]:
        """The names of the float tensors that it reads."""
        if self._floats is None:
            self._floats = [name for name, a in self.args.items() if is_inexact(a) and name not in self.signature.outs]
        return self._floats

    def __getitem__(self, name: str) -> Any:
        return self.args.get(name, self.signature.defaults.get(name))

    def but(self, changed: Mapping[str, Any]) -> "Op":
        return Op(self.func, {**self.args, **changed}, self.dtype)

    def run(self) -> list[Tensor]:
        copies = {n: map_tensors(torch.clone, self.args[n]) for n in self.signature.writes(self.args)}
        call = product if self.signature.name in NAMES else self.func
        args = {**self.args, **copies}
        return results_of(self.func, args, call(**args))


# Ops that rank scores and return indices: topk, sort, argmax and their kind.


@dataclass
class Pick:
    """One ranking, with the ranked axis last and the others flattened into rows."""

    scores: Tensor  # rows x candidates
    indices: Tensor  # rows x chosen
    edge: int | None  # the number of the scores' edge; None for integer scores
    axis: int | None
    stable: bool  # the reference asked for equal scores in a set order
    unordered: bool  # the reference asked for its picks in no order


def axis_of(op: Op) -> int | None:
    return op["dim"] if op["self"].dim() else None


def as_rows(tensor: Tensor, axis: int | None) -> Tensor:
    if axis is None or not tensor.numel():
        return tensor.reshape(1, -1)
    return tensor.movedim(axis, -1).reshape(-1, tensor.shape[axis])


def from_rows(rows: Tensor, op: Op, like: Tensor) -> Tensor:
    """Lay out rows x chosen as the op's result."""
    axis = axis_of(op)
    if axis is None or not rows.numel():
        return rows.reshape(like.shape)
    return rows.reshape(*op["self"].movedim(axis, -1).shape[:-1], -1).movedim(-1, axis).reshape(like.shape)


def record(op: Op, indices: Tensor, edge: int | None) -> Pick:
    axis = axis_of(op)
    if axis is not None and indices.dim() < op["self"].dim():
        indices = indices.unsqueeze(axis)
    scores = as_rows(op["self"], axis).clone()
    return Pick(scores, as_rows(indices, axis).clone(), edge, axis, bool(op["stable"]), op["sorted"] is False)


def steered(op: Op, results: list[Tensor], rows: Tensor) -> list[Tensor]:
    """The op's results, had it chosen the indices in `rows`."""
    values = as_rows(op["self"], axis_of(op)).gather(1, rows)
    return [from_rows(part, op, results[-1]) for part in (values, rows)][-len(results) :]


def tags(number: int, pick: Pick, op: Op, indices: Tensor) -> Tensor:
    slots = torch.arange(pick.indices.numel(), device=indices.device).view_as(pick.indices)
    return from_rows(slots + (number + 1) * TAG_STRIDE, op, indices)


# What an op costs beyond the elements that it reads and writes, in the same unit.


def products(func: Any, args: dict[str, Any], results: float) -> float:
    known = signature(func)
    if "attention" in known.name and {"query", "key"} <= args.keys():
        return 2 * args["query"].numel() * args["key"].shape[-2] / PRODUCTS_AN_ELEMENT
    if known.family is Family.CONV:
        positions = args["input"].numel() if args["transposed"] else results
        return positions * math.prod(args["weight"].shape[1:]) / PRODUCTS_AN_ELEMENT
    if known.family in (Family.MATMUL, Family.LINALG) and "fft" not in known.name:
        first = list(tensors_in(args))["add" in known.name]
        return results * (first.shape[-1] if first.dim() else 1) / PRODUCTS_AN_ELEMENT
    return 0
