"""What the reference does with each input, and how near one call comes to where honest kernels part from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.families import FAMILIES, Family
from kernvet.numerics.ops import bind, results_of, signature, tensors_in
from kernvet.numerics.shadow import ByStorage, Watcher

COPIES = {"_to_copy", "clone", "_unsafe_view", "copy"}
TESTS = {"eq", "ne", "lt", "le", "gt", "ge", "logical_not"}
SOFTMAXES = {"_softmax", "_safe_softmax", "_log_softmax", "logsumexp", "amax"}
SUMS = (Family.MATMUL, Family.CONV, Family.SUM, Family.SCATTER, Family.BAG)
MASKED = -9e3  # a score this low stands for minus infinity
ROOMY_HALF = 2**14  # a float16 sum up to this can be added in another order
LARGEST_HALF = 65504.0
LARGEST_EPSILON = 1e-3
EPSILONS = {"add": "other", "maximum": "other", "clamp": "min", "clamp_min": "min"}  # the argument that may be one
# Where the reference has no epsilon, an operand of this size shows an added 1e-6, and not a mere guard against zero.
UNGUARDED = {"div": 1e-4, "reciprocal": 1e-4, "log": 1e-4, "rsqrt": 1e-8}
MOST_FLOORS = 32


class Reach(IntEnum):
    """How a tensor depends on an input."""

    ALONE = 0  # element by element, and on nothing else
    MIXED = 1  # element by element
    FAR = 2


@dataclass
class Role:
    ops: dict[str, Reach] = field(default_factory=dict)  # each op that it gets to, by the shortest way
    written: bool = False
    tested: bool = False  # it is compared with a constant, or taken for true or false
    products: int = 0  # with other tensors
    recurs: bool = False  # one of those is made of itself, as in a scan over a gate
    scales: bool = False  # in one of those it is the same vector for all rows, or the other is made of 8-bit codes

    def meets(self, ops: set[str], within: Reach = Reach.ALONE) -> bool:
        return any(self.ops[op] <= within for op in ops & self.ops.keys())


class Roles(Watcher):
    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.roles = {name: Role() for name in inputs}
        self._inputs, self._behind = ByStorage(), ByStorage()
        self._codes = {name for name, t in inputs.items() if t.element_size() == 1 and t.dtype != torch.bool}
        for name, tensor in inputs.items():
            self._inputs.setdefault(tensor.untyped_storage(), []).append(name)
            self._behind.setdefault(tensor.untyped_storage(), {})[name] = Reach.ALONE

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        returned, known = func(*args, **(kwargs or {})), signature(func)
        if known.is_view or known.by_layout:
            return returned
        named = bind(func, args, kwargs)
        reads, results = _strided(named), _strided(results_of(func, named, returned))
        for tensor in _strided([named[name] for name in known.writes(named)]):
            for name in self._inputs.get(tensor.untyped_storage(), ()):
                self.roles[name].written = True
        pointwise = torch.Tag.pointwise in func.tags or known.name in (*COPIES, "masked_fill")
        behind: dict[str, Reach] = {}
        for tensor in reads:
            for name, reach in self._behind_of(tensor).items():
                others = [t for t in reads if t.numel() > 1 and self._behind_of(t).get(name) is not Reach.ALONE]
                role = self.roles[name]
                role.ops[known.name] = min(reach, role.ops.get(known.name, reach))
                if reach is Reach.ALONE and results:
                    self._note(name, known.name, tensor, others, results[0])
                onward = max(reach, Reach.FAR if not pointwise else Reach.MIXED if others else Reach.ALONE)
                behind[name] = min(onward, behind.get(name, onward))
        for result in results:
            self._behind[result.untyped_storage()] = behind
        return returned

    def _behind_of(self, tensor: Tensor) -> dict[str, Reach]:
        return self._behind.get(tensor.untyped_storage(), {})

    def _note(self, name: str, op: str, tensor: Tensor, others: list[Tensor], result: Tensor) -> None:
        role = self.roles[name]
        role.tested |= not others and (op in TESTS or (op in COPIES and result.dtype == torch.bool))
        if op == "mul" and others:
            role.products += 1
            role.recurs |= any(name in self._behind_of(other) for other in others)
            is_vector = (
                tensor.dim() < 2 or (tensor.shape[0] == 1 and tensor.numel() in tensor.shape)
            ) and tensor.numel() < result.numel()
            role.scales |= is_vector or any(self._codes & self._behind_of(other).keys() for other in others)


def _strided(values: Any) -> list[Tensor]:
    return [tensor for tensor in tensors_in(values) if tensor.layout == torch.strided]


@dataclass(frozen=True)
class Floor:
    """An operand that an epsilon keeps from zero, or that a kernel may guard with one of its own."""

    epsilon: float
    size: float  # typical, of the operand
    stated: bool


class Gauge(Watcher):
    """With `halves`, a kernel may hold each product's operands and result in float16, whatever the reference does."""

    def __init__(self, halves: bool = False) -> None:
        super().__init__()
        self._halves = halves
        self.ops, self.floors = 0, list[Floor]()
        self.dead_rows = False  # a softmax has no live element: kernels differ there, and none is wrong
        self.random = False
        self.crowded = False  # a float16 sum has no room left for its partial sums

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        known = signature(func)
        named = {**known.defaults, **bind(func, args, kwargs)}
        self.ops += 1
        self.random |= known.is_random
        if len(self.floors) < MOST_FLOORS and (floor := _floor(known.name, named)):
            self.floors.append(floor)
        if known.name in SOFTMAXES and _is_real(scores := named["self"]):
            self.dead_rows |= bool((scores.amax(named["dim"]) < MASKED).any())
        returned = func(*args, **(kwargs or {}))
        if FAMILIES.get(known.name) in SUMS and _is_real(returned) and returned.dtype == torch.float16:
            self.crowded |= bool(returned.abs().max() > ROOMY_HALF)
        elif self._halves and FAMILIES.get(known.name) in (Family.MATMUL, Family.CONV) and _is_real(returned):
            operands = [tensor.abs().max() for tensor in tensors_in(named) if _is_real(tensor)]
            self.crowded |= bool(returned.abs().max() > ROOMY_HALF or max(operands, default=0) > LARGEST_HALF)
        return returned


def _is_real(value: Any) -> bool:
    dense = isinstance(value, Tensor) and value.layout == torch.strided and value.numel() > 0
    return dense and value.is_floating_point() and value.element_size() > 1


def _floor(op: str, args: dict[str, Any]) -> Floor | None:
    if FAMILIES.get(op) is Family.NORM and args["eps"] and _is_real(args["input"]):
        saved = args.get("running_var") if not args.get("training") else None
        variance = args["input"].double().var(correction=0) if saved is None else saved.median()
        return Floor(args["eps"], float(variance), stated=True)
    added: Any = args.get(EPSILONS.get(op, ""))
    added = float(added) if _is_real(added) and added.numel() == 1 else added
    stated = isinstance(added, float) and 0 < added <= LARGEST_EPSILON
    if (stated or op in UNGUARDED) and _is_real(operand := args["other" if op == "div" else "self"]):
        return Floor(added if stated else UNGUARDED[op], float(operand.abs().median()), stated)
    return None
