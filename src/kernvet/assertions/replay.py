"""Runs a part of a tape again, which is all that an envelope asks of a reference."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from kernvet.assertions.shortcuts import shortened
from kernvet.assertions.tape import Layout, Origin, Step, Value, View
from kernvet.numerics.backward import Unfolding
from kernvet.numerics.ops import results_of, signature

ATTENTION = "_scaled_dot_product_"  # starts the name of each of torch's fused forms
UNFOLDED = (ATTENTION, "backward", "relu")  # in the name of each op that `Unfolding` must see


class Diverged(RuntimeError):
    """With other rounding, an op gave another shape than the one that the test's code went on with."""


def lineage(roots: Iterable[Value], reads: Callable[[Value], Iterable[Value]]) -> list[Value]:
    found = list(seen := dict.fromkeys(roots))
    for value in found:
        for read in reads(value):
            if read not in seen:
                seen[read] = None
                found.append(read)
    return found


def computed_from(roots: Iterable[Value], inputs: Container[Value] = ()) -> list[Value]:
    """Back to the inputs, or to what no op can make again."""
    return lineage(roots, lambda value: value.reads if value.origin is Origin.OP and value not in inputs else ())


class Replay:
    """A `Run`. Each output is cast to the dtype that comes with it."""

    def __init__(self, outputs: Mapping[str, tuple[View, torch.dtype]], inputs: Mapping[Value, UntypedStorage]) -> None:
        self.outputs, self.inputs = outputs, inputs
        made: dict[Step, list[Value]] = {}
        for value in computed_from((view.value for view, _ in outputs.values()), inputs):
            if value.step and value.origin is Origin.OP and value not in inputs:
                made.setdefault(value.step, []).append(value)
        self._wanted = {view.value for view, _ in outputs.values()}
        self._made = shortened({step: made[step] for step in sorted(made, key=lambda step: step.number)}, self._wanted)
        self.steps = list(self._made)
        self._overwritten = {value for step in self.steps for value in step.overwrites}
        self._last_read = {value: step for step in self.steps for value in step.reads}

    def __call__(self, context: AbstractContextManager[object]) -> dict[str, Tensor]:
        """With fused ops taken apart, so that each sum inside them gets its noise."""
        unfolding = Unfolding() if any(step.backward for step in self.steps) else nullcontext()

        def call(step: Step, args: dict[str, Any]) -> list[Tensor]:
            if not any(word in step.name for word in UNFOLDED):
                return _as_recorded(step, args)
            with unfolding:
                return _unfused(step, args)

        with context:
            return self._run(call, lambda value, storage: None)

    def as_recorded(self, seen: Callable[[Value, UntypedStorage], None]) -> dict[str, Tensor]:
        """`seen` is shown each value that an op makes, before anything overwrites it."""
        return self._run(_as_recorded, seen)

    def _run(
        self, call: Callable[[Step, dict[str, Any]], list[Tensor]], seen: Callable[[Value, UntypedStorage], None]
    ) -> dict[str, Tensor]:
        storages: dict[Value, UntypedStorage] = {}

        def tensor(held: Any) -> Any:
            if not isinstance(held, View):
                return [tensor(item) for item in held] if isinstance(held, list) else held
            if held.value not in storages:
                storages[held.value] = self._first(held)
            return held.layout.over(storages[held.value])

        def outputs(values: Collection[Value]) -> dict[str, Tensor]:
            ready = {name: pair for name, pair in self.outputs.items() if pair[0].value in values}
            return {name: _output(tensor(view), dtype) for name, (view, dtype) in ready.items()}

        found = outputs(self._wanted.difference(*self._made.values()))
        for step in self.steps:
            results = call(step, {name: tensor(held) for name, held in step.args.items()})
            for value in self._made[step]:
                storages[value] = _laid_out(results[value.slot], step.results[value.slot]).untyped_storage()
                seen(value, storages[value])
            if not self._wanted.isdisjoint(self._made[step]):
                found |= outputs(self._made[step])
            for value in (*step.reads, *self._made[step]):
                if self._last_read.get(value, step) is step:
                    storages.pop(value, None)
        return {name: found[name] for name in self.outputs}

    def _first(self, view: View) -> UntypedStorage:
        data = self.inputs.get(view.value, view.value.data)
        with torch._C._DisableTorchDispatch():
            if data is None:
                return _blank(view.layout)
            return data.clone() if view.value in self._overwritten else data


def _blank(layout: Layout) -> UntypedStorage:
    with torch._C._DisableTorchDispatch():
        return torch.zeros(layout.nbytes, dtype=torch.uint8, device=layout.device).untyped_storage()


def _output(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format).to(dtype)


def _laid_out(result: Tensor, layout: Layout) -> Tensor:
    """As later steps expect to find it in its storage."""
    if result.shape != layout.shape:
        raise Diverged(f"an op's result has the shape {list(result.shape)}, and had {list(layout.shape)}")
    return result if Layout.of(result) == layout else layout.over(_blank(layout)).copy_(result)


def _as_recorded(step: Step, args: dict[str, Any]) -> list[Tensor]:
    names, keywords = signature(step.func).positional, _keywords(step.func)
    positional = [args[name] for name in names if name in args and name not in keywords]
    return results_of(step.func, args, step.func(*positional, **{n: args[n] for n in keywords if n in args}))


@cache
def _keywords(func: Any) -> set[str]:
    return {argument.name for argument in func._schema.arguments if argument.kwarg_only}


def _unfused(step: Step, args: dict[str, Any]) -> list[Tensor]:
    if not step.name.startswith(ATTENTION):
        return _as_recorded(step, args)
    operands = [args[name] for name in ("query", "key", "value")]
    if "grad_out" not in args:
        rest = (layout.over(_blank(layout)) for layout in step.results[1:])  # which only its backward reads
        return [_attention(operands, args), *rest]
    with torch.enable_grad():
        operands = [operand.requires_grad_() for operand in operands]
        return list(torch.autograd.grad(_attention(operands, args), operands, args["grad_out"]))


def _attention(operands: list[Tensor], args: dict[str, Any]) -> Tensor:
    query, key, value = operands
    mask, grouped = args.get("attn_mask", args.get("attn_bias")), query.shape[-3] != key.shape[-3]
    return torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=args.get("is_causal", False), scale=args.get("scale"), enable_gqa=grouped
    )
