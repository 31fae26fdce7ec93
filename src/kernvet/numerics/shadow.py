"""The shadow run: each op of the reference runs as written, and again in float64.

The first run settles dtypes, strides and aliasing, so the reference's code sees only ordinary tensors. `Model.double()`
would not do: references call `.float()`, and branch on dtypes.
"""

import operator
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from functools import reduce
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
import torch._compile
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from kernvet.core.aborts import NotEmulated
from kernvet.numerics.families import Family
from kernvet.numerics.formats import is_discrete, is_inexact, rounded, widest
from kernvet.numerics.layouts import Twins
from kernvet.numerics.ops import Op, bind, map_tensors, results_of, signature, tensors_in
from kernvet.numerics.products import SCALED, dequantised

ByStorage = WeakKeyDictionary[torch.UntypedStorage, Any]  # storages, unlike tensors, compare by identity
EXITS = ("tolist", "numpy", "__array__", "data_ptr")  # the ways to a tensor's values that are no op
COLLECTIVES = {"c10d", "_c10d_functional", "_c10d_functional_autograd", "c10d_functional", "_dtensor", "symm_mem"}


# A second value for every element of a tensor, kept by storage so that views and in-place writes share it.


def whole_storage(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty(0, dtype=dtype, device=tensor.device).set_(tensor.untyped_storage())


def _same_window(flat: Tensor, tensor: Tensor) -> Tensor:
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


class Shadows:
    """The float64 value of each float tensor. A complex tensor and its real view share one."""

    def __init__(self) -> None:
        self._flat = ByStorage()

    def view(self, tensor: Tensor) -> Tensor:
        storage, part = tensor.untyped_storage(), _real_dtype(tensor.dtype)
        held, flat = self._flat.get(storage, (None, None))
        if held != part or flat.numel() != storage.nbytes() // part.itemsize:
            flat = whole_storage(tensor, part).to(torch.float64, copy=True)
            self._flat[storage] = (part, flat)
        if tensor.is_complex():
            flat = flat[: len(flat) // 2 * 2].view(widest(tensor.dtype))
        window = _same_window(flat, tensor)
        window = window.conj() if tensor.is_conj() else window
        return window._neg_view() if tensor.is_neg() else window

    def forget(self, tensor: Tensor) -> None:
        self._flat.pop(tensor.untyped_storage(), None)


def _real_dtype(dtype: torch.dtype) -> torch.dtype:
    return dtype.to_real() if dtype.is_complex else dtype


class Tags:
    """An int64 tag for each element of some integer tensors; 0 is no tag."""

    def __init__(self) -> None:
        self._flat = ByStorage()

    def get(self, tensor: Tensor) -> Tensor | None:
        held, flat = self._flat.get(tensor.untyped_storage(), (None, None))
        fits = held == tensor.dtype and flat.numel() * tensor.element_size() == tensor.untyped_storage().nbytes()
        return _same_window(flat, tensor) if fits else None

    def put(self, tensor: Tensor, tags: Tensor) -> None:
        window = self.get(tensor)
        if window is None:
            flat = torch.zeros_like(whole_storage(tensor, tensor.dtype), dtype=torch.int64)
            self._flat[tensor.untyped_storage()] = (tensor.dtype, flat)
            window = _same_window(flat, tensor)
        window.copy_(tags)

    def clear(self, tensor: Tensor) -> None:
        if (window := self.get(tensor)) is not None:
            window.zero_()


# Dispatch modes, under which a reference's ops are seen one by one.


def hide_from_compiler(function: Callable[..., Any]) -> None:
    """What `torch.compiler.disable` does, without importing the compiler stack, which takes seconds."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


class Watcher(TorchDispatchMode):
    """A dispatch mode that starts quickly, and under which compiled code runs eagerly."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        hide_from_compiler(cls.__torch_dispatch__)

    def __enter__(self) -> Self:
        """It may be entered again, as for a custom op."""
        stance = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
        stance.__enter__()
        vars(self).setdefault("_stances", []).append(stance)
        return super().__enter__()

    def __exit__(self, *raised: Any) -> None:
        super().__exit__(*raised)
        vars(self)["_stances"].pop().__exit__(*raised)


class Exits(TorchFunctionMode):
    """Tells `hear` of each call of a tensor's methods of these names, which a dispatch mode would not see."""

    def __init__(self, hear: Callable[[Tensor, str], None], names: Collection[str] = EXITS) -> None:
        super().__init__()
        self._hear, self._names = hear, names

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in self._names and isinstance(args[0], Tensor):
            self._hear(args[0], name)
        return func(*args, **(kwargs or {}))


@contextmanager
def quick_meta() -> Iterator[None]:
    """Meta kernels look for a form of themselves that is hidden from the compiler, and import it all to make one.

    That takes seconds, and nothing is compiled here, so they are told that they are that form already.
    """
    vars(torch._compile)["getattr"] = _as_if_hidden
    try:
        yield
    finally:
        vars(torch._compile).pop("getattr", None)


def _as_if_hidden(owner: Any, name: str, *default: Any) -> Any:
    return owner if name == "__dynamo_disable" else getattr(owner, name, *default)


def run_alone(func: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
    """Run an op of the reference, unless it is or calls a collective: one rank cannot vary the others' inputs.

    The refusal comes ahead of the exchange, so that every rank stops at the same op and none waits for another.
    """
    if signature(func).is_aten or (ranks := _ranks(args)) == 1:
        return func(*args, **(kwargs or {}))
    if func.namespace in COLLECTIVES:
        name = func.overloadpacket.__name__.strip("_")
        raise NotEmulated(f"it calls a collective ({name}) across {ranks} ranks, and kernvet judges one rank alone")
    if not (keys := [torch._C._dispatch_keys(t) for t in tensors_in([*args, *(kwargs or {}).values()])]):
        return func(*args, **(kwargs or {}))
    below_modes = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.Python)
    with _InsideCustomOp():
        return func.redispatch(reduce(operator.or_, keys) & below_modes, *args, **(kwargs or {}))


def _ranks(args: tuple[Any, ...]) -> int:
    """Of the group that an op is handed; of the world, if it is handed none or only a name."""
    for value in args:
        if isinstance(value, torch.ScriptObject) and value._type().name() == "ProcessGroup":  # type: ignore[attr-defined]
            return torch.distributed.ProcessGroup.unbox(value).size()
    started = torch.distributed.is_available() and torch.distributed.is_initialized()
    return torch.distributed.get_world_size() if started else 1


class _InsideCustomOp(Watcher):
    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        return run_alone(func, args, kwargs)


class Shadow(Watcher):
    """What the exact run and the noisy runs share."""

    def __init__(self) -> None:
        super().__init__()
        self._twins = Twins()

    def load(self, tensor: Tensor) -> Tensor:
        """The float64 value of a float tensor."""
        raise NotImplementedError

    def compute(self, op: Op, family: Family, reads: list[Tensor], results: list[Tensor]) -> list[Tensor]:
        """The float64 values of `results`."""
        raise NotImplementedError

    def store(self, tensor: Tensor, value: Tensor, family: Family) -> None:
        raise NotImplementedError

    def adopt(self, func: Any, results: list[Tensor]) -> None:
        """Take the results of an op that has no float64 form as they are."""
        raise NotImplementedError

    def moved(self, func: Any, args: dict[str, Any], results: list[Tensor]) -> None:
        """Hear of an op that only touched integers."""

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        known = signature(func)
        if self._twins.concern(known.name, args):
            return self._twins.dispatch(self, func, args, kwargs)
        if known.is_view or known.family is Family.BLANK:
            return func(*args, **(kwargs or {}))
        named = bind(func, args, kwargs)
        wide = {name: self._widen(name, value, name in known.written) for name, value in named.items()}
        returned = run_alone(func, args, kwargs)
        reads = list(tensors_in(named))
        results = results_of(func, named, returned)
        if not results:
            return func(**wide) if known.is_aten and any(map(is_inexact, reads)) else returned  # .item()
        if not known.written and any(results[0].untyped_storage() is t.untyped_storage() for t in reads):
            return returned  # a view that does not say so, such as _unsafe_view
        op = Op(func, wide, results[0].dtype)
        family = _family_of(op, results)
        if family is not Family.PICK and not any(map(is_inexact, reads + results)):
            self.moved(func, named, results)
        elif known.is_random or not known.is_aten:
            self.adopt(func, results)
        else:
            self._follow(op, family, reads, results)
        return returned

    def _widen(self, name: str, value: Any, written: bool) -> Any:
        if isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex):
            return widest(value)
        if name == "half_to_float":
            return False
        return map_tensors(lambda t: self.load(t) if is_inexact(t) else t.clone() if written else t, value)

    def _follow(self, op: Op, family: Family, reads: list[Tensor], results: list[Tensor]) -> None:
        try:
            op = Op(op.func, dequantised(op.args), op.dtype) if op.signature.name in SCALED else op
            values = self._in_float64(op, family, reads, results)
        except NotImplementedError:
            return self.adopt(op.func, results)
        for tensor, value in zip(results, values, strict=False):
            if tensor.shape != value.shape:
                tensor.resize_(value.shape)  # nonzero and unique follow the float64 values
            quantised = is_inexact(tensor) and is_discrete(tensor.dtype)
            self.store(tensor, rounded(value, tensor.dtype) if quantised else value, family)

    def _in_float64(self, op: Op, family: Family, reads: list[Tensor], results: list[Tensor]) -> list[Tensor]:
        """The default dtype is for factories, and for integers divided by integers."""
        before = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            return self.compute(op, family, reads, results)
        finally:
            torch.set_default_dtype(before)


def _family_of(op: Op, results: list[Tensor]) -> Family:
    """Some ops change family with their arguments."""
    name, family = op.signature.name, op.signature.family
    if name in ("_to_copy", "copy"):
        source = op["src" if name == "copy" else "self"]
        return Family.STEP if is_discrete(op.dtype) and is_inexact(source) else family
    if name == "div" and op["rounding_mode"]:
        return Family.STEP
    if family is Family.PICK and not (name.startswith("arg") or len(results) == 2):
        return Family.MOVE  # max() and median() without indices
    if family is Family.SCATTER and (op["accumulate"] is False or op["reduce"] in ("amax", "amin")):
        return Family.MOVE
    return family


@contextmanager
def unfused() -> Iterator[None]:
    """Make attention and recurrent layers come apart into ops that have a float64 kernel and a noise rule."""
    backends: Any = torch.backends
    before = backends.mkldnn.enabled, backends.cudnn.enabled, backends.mha.get_fastpath_enabled()
    backends.mkldnn.enabled = backends.cudnn.enabled = False
    backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        backends.mkldnn.enabled, backends.cudnn.enabled = before[:2]
        backends.mha.set_fastpath_enabled(before[2])
