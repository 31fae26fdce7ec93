"""CUDA's autocast on the CPU. Each casts the arguments of some operators that the other leaves alone."""

import functools
import warnings
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from kernvet.numerics.ops import in_backward

KEY = torch._C.DispatchKey.AutocastCPU
# Of the operators that only CUDA's casts, these get its dtype, or their widest. All the others get float32.
NARROWED = frozenset(
    {"addmv", "addr", "mv", "einsum", "chain_matmul", "linalg_multi_dot", "convolution", "_convolution"}
    | {"lstm_cell", "gru_cell", "rnn_relu_cell", "rnn_tanh_cell", "_scaled_dot_product_flash_attention"}
)
PROMOTED = frozenset(
    {"addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "index_put", "scatter_add", "tensordot"}
)


_entered: list[torch.autocast] = []
_latest_is_cudas = False  # of the scopes that the user's code has made


def scope(*args: Any, **kwargs: Any) -> torch.autocast:
    """Takes what follows the device among `torch.autocast`'s arguments."""
    if not torch.compiler.is_dynamo_compiling():
        return Autocast("cpu", *args, **kwargs)
    note_scope(is_cudas=True)
    return torch.autocast("cpu", *args, **kwargs)  # a trace knows only torch's own


def note_scope(is_cudas: bool) -> None:
    global _latest_is_cudas
    _latest_is_cudas = is_cudas and bool(_registered())


# What `torch.compiler.assume_constant_result` does, without its import: the compiler calls it, and traces none of it.
vars(note_scope)["_dynamo_marked_constant"] = True


class Autocast(torch.autocast):
    def __enter__(self) -> Any:
        note_scope(is_cudas=True)
        if not torch.compiler.is_dynamo_compiling():
            _entered.append(self)
        return super().__enter__()

    def __exit__(self, *error: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and self in _entered:
            _entered.remove(self)
        return super().__exit__(*error)


def _is_cudas() -> bool:
    """torch enters a scope again as the CPU's own: in a graph that it compiles, and in a backward, for a checkpoint."""
    is_reentered = torch.compiler.is_compiling() or in_backward()
    return bool(_entered) or (_latest_is_cudas and is_reentered)


@functools.cache
def _registered() -> torch.library.Library:
    """A registration lasts as long as its library."""
    library = torch.library.Library("aten", "IMPL")
    cudas, cpus = (set(torch._C._dispatch_get_registrations_for_dispatch_key(k)) for k in ("AutocastCUDA", KEY.name))
    for qualified in cudas ^ cpus:
        namespace, _, spelled = qualified.partition("::")
        name, _, overload = spelled.partition(".")
        if namespace == "aten":
            operator = getattr(getattr(torch.ops.aten, name), overload or "default")
            own = torch.library.get_kernel(operator, KEY.name) if qualified in cpus else None
            kernel = functools.partial(_uncast, operator, own) if own else functools.partial(_cast, name, operator)
            with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
                library.impl(operator, kernel, KEY.name, with_keyset=True, allow_override=True)
    return library


def _uncast(operator: Any, own: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The CPU often widens them since it has no narrow kernel. Then its result is rounded, as CUDA's would be."""
    if not _is_cudas():
        return own.call_boxed(keys, *args, **kwargs)
    try:
        return operator.redispatch(keys.remove(KEY), *args, **kwargs)
    except RuntimeError:
        narrow = torch.get_autocast_dtype("cpu")
        if {leaf.dtype for leaf in tree_leaves(args) if _is_cast(leaf)} != {narrow}:
            raise
    return tree_map(lambda leaf: leaf.to(narrow) if _is_cast(leaf) else leaf, own.call_boxed(keys, *args, **kwargs))


def _cast(name: str, operator: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not _is_cudas():
        return operator.redispatch(keys.remove(KEY), *args, **kwargs)
    narrow = torch.get_autocast_dtype("cpu")
    is_wide = any(leaf.dtype is not narrow for leaf in tree_leaves(args) if _is_cast(leaf))
    dtype = narrow if name in NARROWED or (name in PROMOTED and not is_wide) else torch.float32
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(KEY)):
        return operator(*tree_map(lambda leaf: leaf.to(dtype) if _is_cast(leaf) else leaf, args), **kwargs)


def _is_cast(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype is not torch.float64
