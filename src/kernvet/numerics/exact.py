"""The exact run: keeps each op's float64 result, and notes what the noisy runs and the contracts need."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernvet.numerics import ops
from kernvet.numerics.families import CARRIERS, LOOKUPS, Family
from kernvet.numerics.formats import is_double, is_inexact
from kernvet.numerics.ops import Op, bind, map_tensors, signature, tensors_in
from kernvet.numerics.shadow import ByStorage, Shadow, Shadows, Tags
from kernvet.numerics.spread import Edge, operands


class Exact(Shadow):
    def __init__(self, steering: Mapping[int, Tensor]) -> None:
        super().__init__()
        self.steering = steering  # indices to take in place of a pick's own, by its number
        self.shadows, self.tags = Shadows(), Tags()
        self.edges: list[Edge] = []
        self.picks: list[ops.Pick] = []
        self.dtypes: set[torch.dtype] = set()
        self.opaque: set[str] = set()
        self.ambiguous: set[str] = set()
        self.given_doubles = False  # an input or a weight is float64
        self._made = ByStorage()  # the float64 tensors that the reference made itself
        self._as_written: dict[str, Any] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        known = signature(func)
        if known.family in (Family.STEP, Family.COMPARE, Family.PICK) or known.name in ("_to_copy", "copy", "div"):
            named = bind(func, args, kwargs).items()
            self._as_written = {n: map_tensors(torch.clone, a) if n in known.written else a for n, a in named}
        returned = super().__torch_dispatch__(func, types, args, kwargs)
        if known.family is Family.BLANK or known.name == "lift_fresh":  # which is how `torch.tensor` shows
            self._note_made(returned)
        return returned

    def _note_made(self, tensor: Tensor) -> None:
        if is_double(tensor.dtype) and tensor.layout == torch.strided:
            self._made[tensor.untyped_storage()] = True

    def load(self, tensor: Tensor) -> Tensor:
        self.dtypes.add(tensor.dtype)
        self.given_doubles |= is_double(tensor.dtype) and tensor.untyped_storage() not in self._made
        return self.shadows.view(tensor)

    def compute(self, op: Op, family: Family, reads: list[Tensor], results: list[Tensor]) -> list[Tensor]:
        if family is Family.AMBIGUOUS:
            self.ambiguous.add(op.signature.name)
        if family in (Family.STEP, Family.COMPARE, Family.PICK):
            self._note_edges(op, family)
        for tensor in results:
            self.tags.clear(tensor)
        return self._pick(op, results) if family is Family.PICK else op.run()

    def store(self, tensor: Tensor, value: Tensor, family: Family) -> None:
        if not is_inexact(tensor):
            self.shadows.forget(tensor)
            tensor.copy_(value)
            return
        self._note_made(tensor)
        self.load(tensor).copy_(value)
        if family in (Family.STEP, Family.PICK):  # a flip of the reference's own is not rounding error further on
            tensor.copy_(value)

    def adopt(self, func: Any, results: list[Tensor]) -> None:
        if not signature(func).is_random:
            self.opaque.add(str(func.overloadpacket))
        for tensor in filter(is_inexact, results):
            self._note_made(tensor)
            self.load(tensor).copy_(tensor)

    def moved(self, func: Any, args: dict[str, Any], results: list[Tensor]) -> None:
        result, name = results[0], signature(func).name
        self.shadows.forget(result)  # the bits of a float may have been written through an integer view
        tagged = any(self.tags.get(t) is not None for t in tensors_in(args))
        if tagged and name not in CARRIERS and (computed := self._computed_tags(func, args, result)) is not None:
            return self.tags.put(result, computed)
        if not tagged or name not in CARRIERS or result.dtype == torch.bool:
            return self.tags.clear(result)
        carried = {key: map_tensors(self._tags_or_none, value) for key, value in args.items() if key != "dtype"}
        self.tags.put(result, Op(func, carried, torch.int64).run()[0])

    def _computed_tags(self, func: Any, args: dict[str, Any], result: Tensor) -> Tensor | None:
        """If each element of the result depends on one picked index alone."""
        name, pointwise = signature(func).name, torch.Tag.pointwise in func.tags
        found = [(t, tags) for t in tensors_in(args) if (tags := self.tags.get(t)) is not None]
        source, tags = found[0]
        if result.dtype == torch.bool or not (pointwise or name in LOOKUPS) or tags.shape != result.shape:
            return None
        is_table = not pointwise and name != "floor_divide" and source is args["self"]
        if is_table or not all(torch.equal(tags % ops.COMPUTED, other % ops.COMPUTED) for _, other in found):
            return None
        return torch.where(tags >= ops.TAG_STRIDE, tags % ops.COMPUTED + ops.COMPUTED, 0)

    def _tags_or_none(self, tensor: Tensor) -> Tensor:
        tags = tensor if tensor.dtype == torch.bool else self.tags.get(tensor)
        return torch.zeros_like(tensor, dtype=torch.int64) if tags is None else tags

    def _note_edges(self, op: Op, family: Family) -> None:
        found = operands(op, family)
        tied = torch.eq(*found.values()) if family is Family.COMPARE and len(found) == 2 else None
        for name, exact in found.items():
            own = self._as_written[name]
            self.edges.append(Edge(exact.clone(), own.to(exact) - exact, own.dtype, tied))

    def _pick(self, op: Op, results: list[Tensor]) -> list[Tensor]:
        values, number = op.run(), len(self.picks)
        if number in self.steering:
            values = ops.steered(op, values, self.steering[number])
        self.picks.append(ops.record(op, values[-1], len(self.edges) - 1 if op.floats else None))
        self.tags.put(results[-1], ops.tags(number, self.picks[-1], op, values[-1]))
        return values
