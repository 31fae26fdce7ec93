"""Shortens the steps that copy a whole tensor to change a slice of it.

The backward of a loop over time has such steps at every turn, so that its work grows with the square of its length.
"""

from collections.abc import Container, Mapping
from dataclasses import replace

import torch

from kernvet.assertions.tape import Layout, Origin, Step, Value, View

aten = torch.ops.aten
Made = dict[Step, list[Value]]


def shortened(made: Made, kept: Container[Value]) -> Made:
    """`made` has the steps in order, each with the values that it makes. Those `kept` are never overwritten."""
    last_read = {value: step for step in made for value in step.reads}
    own = {value for values in made.values() for value in values if value not in kept}
    shorter: Made = {}
    for step, values in made.items():
        spent = {value for value in step.reads if value in own and last_read[value] is step}
        before = next(reversed(shorter), None)
        if before and (both := _into_slice(before, step, spent)):
            del shorter[before]
            step = both
        shorter[_taken_over(step, spent) or step] = values
    return shorter


def _into_slice(padding: Step, add: Step, spent: Container[Value]) -> Step | None:
    """A slice's gradient is padded with zeros, and added to the whole one."""
    if (
        padding.func not in (aten.select_backward.default, aten.slice_backward.default)
        or add.func is not aten.add.Tensor
    ):
        return None
    total, padded, whole = add.args["self"], add.args["other"], add.results[0]
    if not isinstance(padded, View) or padded.value.step is not padding or "alpha" in add.args:
        return None
    part, spare = padding.args["grad_output"], padded.value is not total.value and padded.value in spent
    if not (spare and total.value in spent and total.layout == padded.layout == padding.results[0] == whole):
        return None
    window = _window(whole, padding.args)
    if part.value is total.value or window.shape != part.layout.shape:
        return None
    args, reads = {"self": View(total.value, window), "other": part}, [total.value, part.value]
    return replace(add, func=aten.add_.Tensor, args=args, reads=reads, results=[window])


def _window(whole: Layout, args: Mapping[str, int]) -> Layout:
    shape, stride, axis = list(whole.shape), list(whole.stride), args["dim"]
    if "index" in args:
        start = args["index"] % shape.pop(axis) * stride.pop(axis)
    else:
        taken = range(shape[axis])[args["start"] : args["end"] : args["step"]]
        start, shape[axis], stride[axis] = taken.start * stride[axis], len(taken), taken.step * stride[axis]
    return whole._replace(shape=torch.Size(shape), stride=tuple(stride), offset=whole.offset + start)


def _taken_over(step: Step, spent: Container[Value]) -> Step | None:
    """A copy of what nothing reads again can have its storage."""
    fills = step.func is aten.copy_.default and step.args["self"].value.origin is Origin.BLANK
    source = step.args["src"] if fills else step.args["self"] if step.func is aten.clone.default else None
    if not isinstance(source, View) or source.value not in spent or source.layout != step.results[0]:
        return None
    return replace(step, func=aten.alias.default, args={"self": source}, reads=[source.value])
