"""Which tensors of a call are padded, to which bucket, and the smaller batches that test the padding."""

from dataclasses import replace
from itertools import pairwise

from torch import Tensor

from kernvet.oracle.reference import Reference
from kernvet.problems.steps import Step
from kernvet.results import BadInput
from kernvet.runtime.parcels import duplicate
from kernvet.runtime.trees import Arguments, leaves

Padding = dict[str, tuple[int, float]]  # by a tensor's name in its step: the bucket, and what padded slots hold


def batched(reference: Reference, step: Step) -> list[tuple[Tensor, float]]:
    """The tensors that `pad=` names, each with the value of its padded slots. Raises BadInput."""
    arguments, where = reference.arguments_of(step), f"{reference.problem.path}: kv.Graph(pad=)"
    found = list[tuple[Tensor, float]]()
    for name, fill in ((name, fill) for name, fill in reference.graph.pad.items() if name in arguments):
        for tensor in (leaf for _, leaf in leaves(arguments[name], "") if isinstance(leaf, Tensor)):
            if not tensor.dim() or (found and len(tensor) != len(found[0][0])):
                raise BadInput(f"{where} names {name}, whose shape {list(tensor.shape)} does not start with the batch.")
            if not _holds(tensor, fill):
                raise BadInput(f"{where} gives {name} the value {fill}, which {tensor.dtype} cannot hold.")
            found.append((tensor, fill))
    return found


def _holds(tensor: Tensor, fill: float) -> bool:
    try:
        return bool(tensor.new_full((), fill).dtype.is_floating_point or tensor.new_full((), fill) == fill)
    except (RuntimeError, OverflowError):
        return False


def require_names(reference: Reference, steps: list[Step]) -> None:
    """A name may be missing from some of the methods."""
    taken = {name: None for step in steps for name in reference.arguments_of(step)}
    if steps and (unknown := [name for name in reference.graph.pad if name not in taken]):
        where = f"{reference.problem.path}: kv.Graph(pad=)"
        raise BadInput(f"{where} names {unknown[0]!r}, and the reference takes {', '.join(taken) or 'nothing'}.")


def padding(reference: Reference, step: Step) -> Padding:
    """A batch that no bucket holds is captured at its own size."""
    found = batched(reference, step)
    bucket = next((size for size in reference.graph.buckets if found and size >= len(found[0][0])), None)
    names = {id(tensor): name for name, tensor in Arguments.of(step.args, step.kwargs).tensors.items()}
    return {names[id(tensor)]: (bucket, fill) for tensor, fill in found if bucket}


def batches(reference: Reference, call: Arguments) -> list[int]:
    """The fullest and the emptiest batch of the largest bucket that can have padded slots, then one of the next below.

    Last comes the first bucket again, whose graph may have lost a buffer to the other's capture.
    """
    found = _batched(reference, call)
    rows = len(found[0]) if found else 0
    spans = [(low + 1, size) for low, size in pairwise((0, *reference.graph.buckets)) if low + 1 < size and low < rows]
    if not spans:
        return []
    least, size = spans.pop()
    return [min(rows, size), least, *(low for low, _ in spans[-1:]), min(rows, size - 1)]


def first_rows(reference: Reference, call: Arguments, rows: int) -> Arguments:
    cut = {id(tensor) for tensor in _batched(reference, call)}
    return replace(
        call, tensors=duplicate({n: t[:rows].clone() if id(t) in cut else t for n, t in call.tensors.items()})
    )


def _batched(reference: Reference, call: Arguments) -> list[Tensor]:
    args, kwargs = call.build()
    return [tensor for tensor, _ in batched(reference, Step("forward", *args, **kwargs))]
