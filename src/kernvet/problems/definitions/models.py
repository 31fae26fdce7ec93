"""A definition's calling conventions, as models. Both sides give one tensor, or a dict by the outputs' names."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.backends.standin.devices import setting
from kernvet.core.result import BadInput
from kernvet.problems.definitions.definition import PACKED, Operand
from kernvet.problems.definitions.workloads import Workload

Shape = tuple[int, ...]
Function = Callable[..., Any]

KEPT_SHAPES = 16  # a timed call must not pay for working them out


def dtype_of(operand: Operand) -> torch.dtype:
    return torch.float4_e2m1fn_x2 if operand.dtype in PACKED else getattr(torch, operand.dtype)


def shape_of(operand: Operand, axes: Mapping[str, int]) -> Shape:
    shape = operand.sizes(axes)
    return (*shape[:-1], shape[-1] // 2) if shape and operand.dtype in PACKED else shape


class Convention:
    def __init__(self, workload: Workload) -> None:
        self._workload, self._definition = workload, workload.definition
        self._names = list(self._definition.outputs)
        self._layouts = lru_cache(KEPT_SHAPES)(self._work_out)
        self._checked = False

    def reference(self, run: Function) -> nn.Module:
        def forward(*inputs: Any) -> Any:
            outputs = self._named(run(*inputs), inputs)
            if not self._checked and not _is_baseline():  # later calls may be shadow runs, in another dtype
                self._check(outputs, inputs)
            return outputs

        return self._model(forward)

    def candidate(self, called: Function, passes_outputs: bool) -> nn.Module:
        def returning(*inputs: Any) -> Any:
            return self._named(called(*inputs), inputs)

        def writing(*inputs: Any) -> Any:
            # The worker poisons these, and watches the memory around them, as it does all that a call allocates.
            device = _device(inputs)
            outputs = [torch.empty(shape, dtype=dtype, device=device) for shape, dtype in self._declared(inputs)]
            called(*inputs, *outputs)
            return outputs[0] if len(outputs) == 1 else dict(zip(self._names, outputs, strict=True))

        model = self._model(writing if passes_outputs else returning)
        if isinstance(called, nn.Module):
            model.add_module("module", called)
        return model

    def takes_outputs(self, function: Function) -> bool:
        """Where no spec says: whether the inputs alone are too few arguments, and the outputs make them up."""
        count = len(self._definition.inputs)
        return not _takes(function, count) and _takes(function, count + len(self._names))

    def _model(self, forward: Any) -> nn.Module:
        named = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in self._definition.inputs]
        model, forward.__signature__ = nn.Module(), inspect.Signature(named)
        vars(model)["forward"] = forward
        return model

    def _named(self, returned: Any, inputs: Sequence[Any]) -> Any:
        """What does not fit the definition is left as it is, for the comparison to describe."""
        if isinstance(returned, Mapping):
            named = {name: returned[name] for name in self._names if name in returned}
        else:
            values = returned if isinstance(returned, list | tuple) else [returned]
            named = dict(zip(self._names, values, strict=True)) if len(values) == len(self._names) else {}
        for name, value in named.items():
            if isinstance(value, int | float):
                named[name] = torch.tensor(
                    value, dtype=dtype_of(self._definition.outputs[name]), device=_device(inputs)
                )
        return returned if not named else named if len(self._names) > 1 else named[self._names[0]]

    def _check(self, outputs: Any, inputs: Sequence[Any]) -> None:
        """A solution is written to the declaration. Held to a reference that departs from it, it would seem wrong."""
        named = outputs if len(self._names) > 1 else {self._names[0]: outputs}
        where = f"{self._definition.path}: the reference"
        for name, (shape, dtype) in zip(self._names, self._declared(inputs), strict=True):
            if not isinstance(named, dict) or not isinstance(found := named.get(name), Tensor):
                raise BadInput(f"{where} must return a tensor or a number for each output: {', '.join(self._names)}.")
            if found.dtype != dtype or (found.shape != shape and dtype is not torch.float4_e2m1fn_x2):
                declared = f"{dtype} {list(shape)}"
                raise BadInput(f"{where} gives {name} as {found.dtype} {list(found.shape)}, declared as {declared}.")
        self._checked = True

    def _declared(self, inputs: Sequence[Any]) -> list[tuple[Shape, torch.dtype]]:
        """A model that was built at one size may be called at another."""
        return self._layouts(tuple([getattr(value, "shape", ()) for value in inputs]))

    def _work_out(self, shapes: tuple[Shape, ...]) -> list[tuple[Shape, torch.dtype]]:
        variables, operands = dict(self._workload.variables), self._definition.inputs.values()
        seen = [pair for each, shape in zip(operands, shapes, strict=True) for pair in _lengths(each, shape)]
        for name in self._workload.sizes:
            if (lengths := [size for axis, size in seen if axis == name]) and variables[name] not in lengths:
                variables[name] = lengths[0]
        axes = self._definition.axes(variables)
        return [(shape_of(operand, axes), dtype_of(operand)) for operand in self._definition.outputs.values()]


def _is_baseline() -> bool:
    """One that is timed may be compiled, or run in a cheaper dtype."""
    return torch.compiler.is_compiling() or torch.is_autocast_enabled(setting.target or "cpu")


def _lengths(operand: Operand, shape: Shape) -> list[tuple[str, int]]:
    unpacked = (*shape[:-1], 2 * shape[-1]) if shape and operand.dtype in PACKED else shape
    return list(zip(operand.shape or (), unpacked, strict=False))


def _device(inputs: Sequence[Any]) -> Any:
    return next((value.device for value in inputs if isinstance(value, Tensor)), setting.target)


def _takes(function: Function, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True
