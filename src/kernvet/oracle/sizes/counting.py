"""Counts the work of a run, in elements: each that an op reads or writes costs a shadow run about 10 ns."""

import math
from typing import Any, Self

import torch
import torch._compile
from torch import Tensor

from kernvet.numerics.effort import products
from kernvet.numerics.families import Family
from kernvet.numerics.ops import bind, signature, tensors_in
from kernvet.numerics.shadow import Watcher

OP_WORK = 4096  # the Python around each op
MADE_ONCE = 0.5  # weights and inputs are not made again in every run


class TooLarge(BaseException):
    """A real run was stopped at its cap."""


class Counter(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.work, self.calling = 0.0, False
        self.fewest_normed = math.inf  # values from which a batch norm takes its statistics

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        returned, known = self.run(func, args, kwargs or {}), signature(func)
        if known.is_view:
            return returned
        named, results = bind(func, args, kwargs), list(tensors_in(returned))
        if self.calling:
            touched = sum(tensor.numel() for tensor in (*tensors_in(list(named.values())), *results))
            self.work += OP_WORK + touched + (products(func, named, results[0].numel()) if results else 0)
            if known.family is Family.NORM and named.get("training") and (x := named["input"]).numel():
                self.fewest_normed = min(self.fewest_normed, x.numel() / x.shape[1])
        elif not known.written:
            self.work += MADE_ONCE * sum(tensor.numel() for tensor in results)
        return returned


class Capped(Counter):
    """A real run, which stops ahead of the op that would take it past the cap."""

    def __init__(self, cap: float) -> None:
        super().__init__()
        self.cap = cap

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not signature(func).is_view:
            named = bind(func, args, kwargs)
            size = _expected_size(func, named)
            if self.work + size + products(func, named, size) > self.cap:
                raise TooLarge
        return func(*args, **kwargs)


class Dry(Counter):
    """A run on the meta device, which allocates nothing."""

    def __init__(self, layouts: dict[Any, Any]) -> None:
        super().__init__()
        self.layouts = layouts  # of each op's results, by its arguments: meta kernels are slow Python

    def __enter__(self) -> Self:
        """Meta kernels look for a form of themselves that is hidden from the compiler, and import it all to make one.

        That takes seconds, and nothing is compiled here, so they are told that they are that form already.
        """
        vars(torch._compile)["getattr"] = _as_if_hidden
        return super().__enter__()

    def __exit__(self, *raised: Any) -> None:
        vars(torch._compile).pop("getattr", None)
        super().__exit__(*raised)

    def run(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        known = signature(func)
        if "device" in known.positional:
            kwargs = kwargs | {"device": torch.device("meta")} | ({"generator": None} if "generator" in kwargs else {})
        if known.name == "_local_scalar_dense" and not self.calling and args[0].is_meta and args[0].is_floating_point():
            return 0.0  # a constructor reads rates and scales, which shape nothing
        if known.is_view:
            made = func(*args, **kwargs)
            return made.to("meta") if known.name == "lift_fresh" and made.dim() else made
        key = (func, _key(args), _key(tuple(kwargs.items())))
        if (layout := self.layouts.get(key)) is not None:
            return args[0] if layout == "self" else _rebuilt(layout)
        returned = func(*args, **kwargs)
        if args and returned is args[0]:
            self.layouts[key] = "self" if known.name != "resize" else None
        elif isinstance(returned, Tensor | tuple) and all(
            isinstance(t, Tensor) and t.is_meta for t in _parts(returned)
        ):
            self.layouts[key] = _key(returned) if isinstance(returned, tuple) else _Layout.of(returned)
        return returned


def _as_if_hidden(owner: Any, name: str, *default: Any) -> Any:
    return owner if name == "__dynamo_disable" else getattr(owner, name, *default)


class _Layout(tuple[Any, ...]):
    @classmethod
    def of(cls, tensor: Tensor) -> "_Layout":
        return cls((tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.is_meta))


def _parts(returned: Any) -> tuple[Any, ...]:
    return returned if isinstance(returned, tuple) else (returned,)


def _key(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_key(item) for item in value)
    return _Layout.of(value) if isinstance(value, Tensor) else repr(value)


def _rebuilt(layout: Any) -> Any:
    if isinstance(layout, _Layout):
        return torch.empty_strided(layout[0], layout[1], dtype=layout[2], device="meta")
    return tuple(_rebuilt(part) for part in layout)


def _expected_size(func: Any, args: dict[str, Any]) -> float:
    """Of the result, for the ops whose result can be far larger than their operands."""
    name, reads = signature(func).name, list(tensors_in(list(args.values())))
    if isinstance(size := args.get("size"), list | tuple) and name != "_unsafe_view":
        return math.prod(size)
    if torch.Tag.pointwise in func.tags and reads:
        axes = range(1, 1 + max(tensor.dim() for tensor in reads))
        return math.prod(max(t.shape[-axis] for t in reads if t.dim() >= axis) for axis in axes)
    if name in ("mm", "bmm", "addmm", "baddbmm"):
        return math.prod(reads[-2].shape[:-1]) * reads[-1].shape[-1]
    if name == "convolution" and not args["transposed"]:
        return args["input"].numel() / max(1, args["input"].shape[1]) * len(args["weight"]) / math.prod(args["stride"])
    return args["n"] if isinstance(args.get("n"), int) else 0
