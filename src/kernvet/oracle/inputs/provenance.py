"""How `get_inputs` made each tensor, which says what a kernel may assume of it.

`torch.rand` is a placeholder for any values. A sigmoid, a softmax or `A @ A.T` is a promise.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics.ops import bind, results_of, signature, tensors_in
from kernvet.numerics.shadow import ByStorage, Watcher
from kernvet.problems.laws import Law
from kernvet.problems.wrappers import Promise, Varying, Writing


class Shaping(IntEnum):
    """How much was done to a random draw."""

    NONE = 0  # cast, copied, masked or magnified
    AFFINE = 1  # moved into a chosen range
    LINEAR = 2  # combined, in a way that survives scaling
    OTHER = 3


NEAR_AN_END = 0.1  # 32 draws of torch.rand come this near to both of its ends, nine times in ten
KEEPING = {"_to_copy", "clone", "copy", "triu", "tril", "masked_fill", "_unsafe_view", "complex"}
FILLS = {"_to_copy", "clone", "fill", "zero"}
AFFINE = {"add", "sub", "rsub", "mul", "div", "neg"}
UNBOUNDED = {"softplus", "exp", "log_sigmoid_forward"}  # step sizes and log-gates: one-signed, of any size
LINEAR = {"mm", "bmm", "cat", "stack", "abs", "repeat", "diag_embed", "index", "index_put", "where"}
DRAWS = {
    "rand",
    "randn",
    "rand_like",
    "randn_like",
    "randint",
    "randint_like",
    "randperm",
    "random",
    "uniform",
    "normal",
}


@dataclass(frozen=True)
class Origin:
    draws: frozenset[int] = frozenset()  # the random ops that it depends on
    shaping: Shaping = Shaping.NONE
    bounded: bool = True  # no normal draw went into it
    elementwise: bool = False  # each element is a function of draws that no other element has
    kept: bool = False  # a caller gave it, and nothing says what other values it could have
    masked: bool = False  # a mask went into it that depends on an element's place
    causes: frozenset[int] = frozenset()  # its draws, and those of the masks that went into it
    factories: frozenset[int] = frozenset()  # the ops that made it, or its parts, from no tensor
    arranged: bool = False  # it has been through an op that may tie its elements to each other


def inferred(number: int, law: Law | None) -> Origin:
    """Of a call's argument, from its values. `torch.rand` stands for any values, and other ranges are chosen."""
    if law is None:
        return Origin(frozenset({number}), Shaping.OTHER, kept=True)
    if law.low < 0 < law.high:
        return Origin(frozenset({number}), Shaping.AFFINE)
    if not law.std and 0 <= law.low < NEAR_AN_END * law.high and law.high > 1 - NEAR_AN_END:
        return Origin(frozenset({number}), Shaping.NONE)
    return Origin(frozenset({number}), Shaping.OTHER if max(-law.low, law.high) <= 1 else Shaping.LINEAR)


def promised(number: int, origin: Origin, promise: Promise) -> Origin:
    """A wrapper has the last word. `number` is one that no draw has."""
    if promise.keeps_values:
        draws = frozenset({number} if origin.draws and promise.writing is not Writing.OUT else ())
        return replace(origin, draws=draws, shaping=Shaping.OTHER, elementwise=False, kept=True)
    if promise.varying is None:
        return origin
    own = frozenset({number})
    return Origin(own, Shaping.NONE, elementwise=promise.varying is Varying.FREE, causes=own)


class Tracer(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self._origins, self._draws, self._factories = ByStorage(), 0, 0

    def origin(self, tensor: Tensor) -> Origin:
        return self._origins.get(tensor.untyped_storage(), Origin()) if tensor.layout == torch.strided else Origin()

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        returned, known = func(*args, **(kwargs or {})), signature(func)
        if known.is_view:
            return returned
        named = bind(func, args, kwargs)
        origin = self._drawn(known.name, named) if known.is_random else self._computed(func, named)
        for result in results_of(func, named, returned):
            if result.layout == torch.strided:
                self._origins[result.untyped_storage()] = origin
        return returned

    def _drawn(self, name: str, args: dict[str, Any]) -> Origin:
        self._draws += 1
        ranged = name == "uniform" and (args.get("from", 0), args.get("to", 1)) != (0, 1)
        moved = ranged or (name == "normal" and (isinstance(args.get("mean"), Tensor) or bool(args.get("mean"))))
        shaping = Shaping.OTHER if name not in DRAWS else Shaping.AFFINE if moved else Shaping.NONE
        own = frozenset({self._draws})
        return Origin(own, shaping, name not in ("randn", "randn_like", "normal"), name != "randperm", causes=own)

    def _computed(self, func: Any, args: dict[str, Any]) -> Origin:
        name, given = signature(func).name, list(tensors_in(args))
        if not given or signature(func).by_layout:
            self._factories += 1
            return Origin(factories=frozenset({self._factories}))
        reads = [t for t in given if t.dtype != torch.bool or name == "_to_copy"]
        origins = [self.origin(t) for t in reads]
        step = _step(name, args, tensors=sum(t.numel() > 1 for t in reads))
        shaping = max([step, *(origin.shaping for origin in origins if origin.draws)])
        draws = frozenset().union(*(origin.draws for origin in origins))
        apart = [origin.elementwise for origin in origins if origin.draws] == [True] and len(reads) == 1
        elementwise = apart and (torch.Tag.pointwise in func.tags or name in ("_to_copy", "clone"))
        bounded, elementwise = all(origin.bounded for origin in origins), elementwise and all(reads[0].stride())
        masks = [self.origin(t) for t in given if t.dtype == torch.bool]
        masked = any(origin.masked for origin in origins + masks) or not all(mask.elementwise for mask in masks)
        causes = frozenset().union(*(origin.causes for origin in origins + masks))
        factories = frozenset().union(*(origin.factories for origin in origins + masks))
        alone = (torch.Tag.pointwise in func.tags or name in FILLS) and sum(t.numel() > 1 for t in given) <= 1
        dense = [t for t in given if t.layout == torch.strided]
        repeated = any(1 < t.untyped_storage().nbytes() // t.element_size() < t.numel() for t in dense)
        arranged = not alone or repeated or any(origin.arranged for origin in origins)
        return Origin(draws, shaping, bounded, elementwise, False, masked, causes, factories, arranged)


def _step(name: str, args: dict[str, Any], tensors: int) -> Shaping:
    if name in KEEPING or (name == "mul" and isinstance(args["other"], int | float) and args["other"] >= 1):
        return Shaping.NONE
    if name in AFFINE and tensors <= 1:
        return Shaping.AFFINE
    return Shaping.LINEAR if name in LINEAR | UNBOUNDED or name in AFFINE - {"div"} else Shaping.OTHER
