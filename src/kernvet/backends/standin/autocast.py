"""CUDA's autocast on the CPU. It casts the arguments of many operators that the CPU's own leaves alone."""

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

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
_traced = False  # compiled code has entered one. Its graph holds torch's own scope, which is not counted


def scope(*args: Any, **kwargs: Any) -> torch.autocast:
    """Takes what follows the device among `torch.autocast`'s arguments."""
    if not torch.compiler.is_dynamo_compiling():
        return Autocast("cpu", *args, **kwargs)
    _note_traced()
    return torch.autocast("cpu", *args, **kwargs)


def _note_traced() -> None:
    global _traced
    _registered()
    _traced = True


# What `torch.compiler.assume_constant_result` does, without its import: the compiler calls it, and traces none of it.
vars(_note_traced)["_dynamo_marked_constant"] = True


class Autocast(torch.autocast):
    def __enter__(self) -> Any:
        if torch.compiler.is_dynamo_compiling():  # it was made outside the compiled code
            _note_traced()
        else:
            _registered()
            _entered.append(self)
        return super().__enter__()

    def __exit__(self, *error: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling() and self in _entered:
            _entered.remove(self)
        return super().__exit__(*error)


@functools.cache
def _registered() -> torch.library.Library:
    """A registration lasts as long as its library."""
    library = torch.library.Library("aten", "IMPL")
    cast_by = torch._C._dispatch_get_registrations_for_dispatch_key
    for qualified in set(cast_by("AutocastCUDA")) - set(cast_by("AutocastCPU")):
        namespace, _, spelled = qualified.partition("::")
        name, _, overload = spelled.partition(".")
        if namespace == "aten":
            operator = getattr(getattr(torch.ops.aten, name), overload or "default")
            library.impl(operator, functools.partial(_cast, name, operator), KEY.name, with_keyset=True)
    return library


def _cast(name: str, operator: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not (_entered or (_traced and torch.compiler.is_compiling())):
        return operator.redispatch(keys.remove(KEY), *args, **kwargs)
    narrow = torch.get_autocast_dtype("cpu")
    is_wide = any(leaf.dtype is not narrow for leaf in tree_leaves(args) if _is_cast(leaf))
    dtype = narrow if name in NARROWED or (name in PROMOTED and not is_wide) else torch.float32
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(KEY)):
        return operator(*tree_map(lambda leaf: leaf.to(dtype) if _is_cast(leaf) else leaf, args), **kwargs)


def _is_cast(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype is not torch.float64
