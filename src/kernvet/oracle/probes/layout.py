"""The first draw with other strides: all inputs together, then one at a time."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor

from kernvet.contracts.comparison import Standing
from kernvet.core.case import Case
from kernvet.core.result import BadInput
from kernvet.oracle.cases import Cases
from kernvet.oracle.expected import Made
from kernvet.oracle.requests import Plan, Variant
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged, Unusable
from kernvet.problems.wrappers import is_dense_within
from kernvet.tensors.transport import raw_bytes, same_bytes
from kernvet.tensors.trees import Arguments

ROW_PADDING = 16  # elements: rows stay aligned, so that only their stride is new
VECTOR = 16  # bytes: a GPU faults on a vector that is not aligned, and its process cannot use it again
ALL, EXPANDED, ALIGNED = "all", "expanded", "aligned-offset"


# The same values, laid out otherwise in memory.


def _ordered(tensor: Tensor, order: list[int]) -> Tensor:
    """`order` lists the axes as they lie in memory, outermost first."""
    return tensor.permute(order).contiguous().permute([order.index(axis) for axis in range(tensor.dim())])


def _swapped(tensor: Tensor, axis: int) -> Tensor:
    order = list(range(tensor.dim()))
    order[axis - 1], order[axis] = order[axis], order[axis - 1]
    return _ordered(tensor, order)


def _larger(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Filled with the tensor's own values in another order: those are valid wherever it is, even as indices."""
    larger, own = tensor.new_empty(shape), raw_bytes(tensor.flatten().clone()).view(-1, tensor.element_size()).flip(0)
    raw_bytes(larger).copy_(own.repeat(-(-larger.numel() // len(own)), 1)[: larger.numel()].flatten())
    return larger


def _sliced(tensor: Tensor) -> Tensor:
    return _larger(tensor, (*tensor.shape[:-1], tensor.shape[-1] + ROW_PADDING))[..., : tensor.shape[-1]].copy_(tensor)


def _strided(tensor: Tensor) -> Tensor:
    return _larger(tensor, (*tensor.shape[:-1], 2 * tensor.shape[-1]))[..., ::2].copy_(tensor)


def _offset(tensor: Tensor, elements: int = 1) -> Tensor:
    return _larger(tensor, (tensor.numel() + elements,))[elements:].view(tensor.shape).copy_(tensor)


# For each form: its words, the fewest axes that it needs, and how it is made.
FORMS: dict[str, tuple[str, int, Callable[[Tensor], Tensor]]] = {
    "transposed": ("transposed in memory", 2, lambda tensor: _swapped(tensor, -1)),
    "sliced": ("sliced from longer rows", 2, _sliced),
    "channels-last": ("channels-last", 4, lambda tensor: _ordered(tensor, [0, *range(2, tensor.dim()), 1])),
    "strided": ("as every other element of a longer row", 1, _strided),
    "permuted": ("with two outer axes swapped in memory", 3, lambda tensor: _swapped(tensor, -2)),
    "offset": ("one element into a storage", 1, _offset),
    ALIGNED: (f"{VECTOR} bytes into a storage", 1, lambda tensor: _offset(tensor, max(1, VECTOR // tensor.itemsize))),
    "contiguous": ("contiguous", 1, lambda tensor: tensor.clone(memory_format=torch.contiguous_format)),
}


def relaid(tensor: Tensor, form: str) -> Tensor | None:
    """None if the form changes nothing about this tensor."""
    _, least_axes, change = FORMS[form]
    if tensor.dim() < least_axes or tensor.numel() < 2:
        return None
    other = change(tensor.detach())
    return None if _walk(other) == _walk(tensor) else other.requires_grad_(tensor.requires_grad)


def _walk(tensor: Tensor) -> tuple[int, ...]:
    steps = (stride for stride, length in zip(tensor.stride(), tensor.shape, strict=True) if length > 1)
    return int(tensor.storage_offset()), *steps


def scattered(tensor: Tensor) -> Tensor:
    """Contiguous along no axis."""
    other = relaid(tensor, "transposed")
    other = relaid(tensor, "strided") if other is None else other
    return tensor if other is None else other


def expanded(tensor: Tensor, structure: Tensor) -> Tensor | None:
    """The first item along the outermost axis, repeated with a stride of 0.

    This one changes the values, so it is None unless all items have the same `structure`, as a batch of triangles has.
    """
    axis = next((axis for axis, length in enumerate(tensor.shape[:-1]) if length > 1), None)
    if axis is None or not all(tensor.stride()):
        return None
    other = tensor.detach().narrow(axis, 0, 1).clone().expand(tensor.shape)
    either = structure | structure.narrow(axis, 0, 1)
    if either.any() and not same_bytes(other[either], tensor.detach()[either]):
        return None
    return other.requires_grad_(tensor.requires_grad)


# The cases.


def plan(cases: Cases, probe: str) -> Plan:
    first = cases.reference.draw(0).tensors
    wary = cases.reference.problem.call and cases.device.kind != "cpu"  # the process is the caller's
    keys = {
        form: [key for key in first if _changed(cases, form, key, first[key]) is not None]
        for form in (*FORMS, EXPANDED)
        if form != ("offset" if wary else ALIGNED)
    }
    together = [f"{form}:{ALL}" for form, found in keys.items() if len(found) > 1]
    only = [f"{form}:{found[0]}" for form, found in keys.items() if len(found) == 1]
    alone = [
        f"{form}:{key}" for form, found in keys.items() if len(found) > 1 and "offset" not in form for key in found
    ]
    order = [*FORMS, EXPANDED]
    names = sorted(together + only, key=lambda name: order.index(name.partition(":")[0])) + alone
    return Plan(names, reason="no input has more than one element")


def _changed(cases: Cases, form: str, key: str, tensor: Tensor) -> Tensor | None:
    if form != EXPANDED:
        other = relaid(tensor, form)
    elif key not in cases.values.resamplable or any(key in step for step in cases.own.runner.effects):
        return None
    else:
        other = expanded(tensor, cases.values.structure(key, tensor))
    axes = cases.reference.promise(key).dense_axes
    return other if other is None or not axes or is_dense_within(other, axes) else None


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    form, _, which = case.name.partition(":")
    if form not in (*FORMS, EXPANDED):
        raise BadInput(f"--case {case.id} is not a case. Copy the command from a finding.")
    calls, keys = [], set[str]()
    for call in cases.draws(0):
        new = {key: _changed(cases, form, key, t) for key, t in call.tensors.items() if which in (ALL, key)}
        changed = {key: tensor for key, tensor in new.items() if tensor is not None}
        calls.append(Arguments(call.frame, call.tensors | changed))
        keys |= set(changed)
    if not keys:
        raise Unusable("it does not apply to this problem")
    words = "expanded along the first axis" if form == EXPANDED else FORMS[form][0]
    label, runner = f"{cases.values.spell(sorted(keys))} {words}", Runner(cases.reference, calls, {})
    if form == EXPANDED:
        return cases.vetted(case, [(label, runner)])
    _require_same_answers(cases.own, runner)
    return Staged(label, cases.own, calls)


def _require_same_answers(own: Made, runner: Runner) -> None:
    try:
        other = runner.outputs(nullcontext())
    except Exception:
        raise Unusable("the reference does not accept it") from None
    if other.kinds == own.own.kinds and all(same_bytes(t, other.tensors[n]) for n, t in own.own.tensors.items()):
        return
    if own.judge(other, None, None, False).standing is not Standing.INSIDE:
        raise Unusable("the reference itself answers otherwise")
