"""In place of a device's own kernels, and so below every mode and on every thread."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from kernvet.contracts.comparison import JUNK_WORD, NAN_BYTE
from kernvet.numerics.ops import bind, signature
from kernvet.numerics.shadow import hide_from_compiler
from kernvet.tensors.transport import raw_bytes

Named = dict[str, Any]


@contextmanager
def _overridden(kind: str, wrappers: Iterable[tuple[Any, Callable[..., Any]]]) -> Iterator[None]:
    """Each op's wrapper gets the op's own kernel, the dispatch keys, and the arguments."""
    key = torch._C._dispatch_key_for_device(kind)
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
            for op, wrapper in wrappers:
                wrapped = partial(wrapper, torch.library.get_kernel(op, key))
                library.impl(op, wrapped, key, with_keyset=True, allow_override=True)
        yield


# A caching allocator hands back the last call's block, with the last call's answer in it.


def junk_on(kind: str) -> AbstractContextManager[None]:
    """Every new tensor of that device starts as JUNK_WORD, an extension's too."""
    return _overridden(
        kind, [(op, _junked) for op in (torch.ops.aten.empty.memory_format, torch.ops.aten.empty_strided.default)]
    )


def _junked(kernel: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Tensor:
    made = kernel.call_boxed(keys, *args, **kwargs)
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        if made.numel() and not (made.is_cuda and torch.cuda.is_current_stream_capturing()):
            fill_with_junk(made)
            if made.is_cuda:
                torch.cuda.current_stream().synchronize()  # or our fill could land after a write from another stream
    return made


def fill_with_junk(tensor: Tensor) -> None:
    """Its whole storage."""
    data = raw_bytes(tensor)
    data[: (words := len(data) // 4 * 4)].view(torch.int32).fill_(JUNK_WORD)
    if words < len(data):
        data[words:].fill_(NAN_BYTE)


for _function in (_junked, fill_with_junk, raw_bytes):
    hide_from_compiler(_function)


# A device's assertions, made ordinary errors: each would end a process's use of that device.
#
# A CPU raises on an index out of range, and the probes lean on that to learn which values a reference takes.


def _require_within(values: Tensor, low: int, high: int) -> None:
    """Both ends are included, and NaN is outside."""
    if values.numel():
        least, most = (end.item() for end in values.aminmax())
        if not low <= least <= most <= high:
            raise IndexError(f"values from {least} to {most} are out of bounds: they must be from {low} to {high}")


def _along_an_axis(args: Named, *, from_the_end: bool = False) -> None:
    size = args["self"].size(args["dim"]) if args["self"].dim() else 1
    _require_within(args["index"], -size * from_the_end, size - 1)


def _indices(args: Named) -> None:
    axis = 0
    for index in args["indices"]:
        is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
        if index is not None and not is_mask and axis < args["self"].dim():
            _require_within(index, -args["self"].size(axis), args["self"].size(axis) - 1)
        axis += index.dim() if is_mask else 1


def _classes(args: Named) -> None:
    target, scores = args["target"], args["self"]
    _require_within(target[target != args["ignore_index"]], 0, scores.size(min(1, scores.dim() - 1)) - 1)


def _probabilities(args: Named) -> None:
    for name in ("self", "target"):
        _require_within(args[name], 0, 1)


def _weights(args: Named) -> None:
    if not ((args["self"] >= 0).all() and args["self"].isfinite().all() and args["self"].sum(-1).all()):
        raise RuntimeError("multinomial was given weights that are negative, not finite, or all zero")


def _flat(args: Named) -> None:
    _require_within(args["index"], -args["self"].numel(), args["self"].numel() - 1)


def _rows(args: Named) -> None:
    _require_within(args["indices"], 0, len(args["weight"]) - 1)


# `embedding`, `one_hot` and `cross_entropy` come down to these.
CHECKS: dict[str, Callable[[Named], None]] = {
    "gather index_select scatter scatter_add scatter_reduce index_add index_copy index_reduce": _along_an_axis,
    "index_fill": partial(_along_an_axis, from_the_end=True),
    "index _index_put_impl": _indices,
    "take put": _flat,
    "_embedding_bag _embedding_bag_forward_only": _rows,
    "nll_loss_forward nll_loss2d_forward": _classes,
    "binary_cross_entropy": _probabilities,
    "multinomial": _weights,
}


@cache
def _ops(key: str) -> list[tuple[Any, Callable[[Named], None]]]:
    """Each overload that has a kernel of its own there, with its check."""
    checks = {f"{name}{end}": check for names, check in CHECKS.items() for name in names.split() for end in ("", "_")}
    packets = [(packet, check) for name, check in checks.items() if (packet := getattr(torch.ops.aten, name, None))]
    ops = [(getattr(packet, overload), check) for packet, check in packets for overload in packet.overloads()]
    return [
        (op, c) for op, c in ops if torch._C._dispatch_has_kernel(op.name()) and op.has_kernel_for_dispatch_key(key)
    ]


def _checked(op: Any, check: Callable[[Named], None], kernel: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (args[0].is_cuda and torch.cuda.is_current_stream_capturing()):
        with torch._C.DisableTorchFunction():
            check({**signature(op).defaults, **bind(op, args, kwargs)})
    return kernel.call_boxed(keys, *args, **kwargs)


def raised_on(kind: str) -> AbstractContextManager[None]:
    checks = _ops(torch._C._dispatch_key_for_device(kind))
    return _overridden(kind, [(op, partial(_checked, op, check)) for op, check in checks])
