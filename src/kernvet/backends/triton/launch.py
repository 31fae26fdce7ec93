"""One launch, from its arguments to the question of whose fault a failure is."""

import dataclasses
import functools
import operator
import threading
import traceback
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction, mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from kernvet.backends import blanks
from kernvet.backends.meter import Meter, note
from kernvet.backends.triton import compiler, formats, memory, promises, races, sample, target, warps
from kernvet.backends.triton.builder import semantic
from kernvet.backends.triton.device import HELPERS, Program, device
from kernvet.backends.triton.rewriter import definition
from kernvet.backends.triton.scheduler import execute
from kernvet.backends.triton.values import plain, scalar, tensor
from kernvet.core.aborts import NotEmulated

MAX_GRID = (2**31 - 1, 65535, 65535)  # CUDA's limits
_one_at_a_time = threading.RLock()  # there is one device
_valid_options: set[tuple[Any, str]] = set()


def launch(kernel: InterpretedFunction, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any, meter: Meter) -> None:
    function = definition(kernel)
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    bound = bind(function, args, kwargs)
    sizes = grid_of(grid, bound)
    with _one_at_a_time:
        values = on_device(function, bound)
        if meter.compile_first or meter.target:
            compiler.vet(kernel, args, kwargs, meter)
        _run(kernel, args, kwargs, values, sizes, meter)


def _run(
    kernel: InterpretedFunction,
    args: Any,
    kwargs: dict[str, Any],
    values: dict[str, Any],
    sizes: tuple[int, ...],
    meter: Meter,
) -> None:
    meter.launches.append((kernel.__name__, sizes))
    widths = functools.cache(lambda: compiler.access_widths(kernel, args, kwargs, meter))
    drops = functools.cache(lambda *spans: compiler.drops_load(kernel, args, kwargs, meter, spans))
    unchecked = functools.partial(note, meter.unchecked)
    device.compiled = promises.Compiled(list(values.values()), widths, drops, unchecked)
    try:
        if visit := blanks.current():
            sample.execute_some(kernel, values, sizes, meter, visit)
        elif meter.unlucky and meter.target and kwargs.get("num_warps") != 1:
            warps.execute_watched(kernel, values, sizes, meter, lambda: compiler.listed(kernel, args, kwargs, meter))
        else:
            (races.execute_watched if meter.unlucky else execute)(kernel, values, sizes, meter)
    except Exception as error:
        compiler.opinion(kernel, args, kwargs, meter).raise_rejection()
        raise NotEmulated(f"the interpreter cannot run {kernel.__name__}{_where(error)}: {error!r}") from error
    finally:
        device.compiled, device.program = None, Program()


def _where(error: Exception) -> str:
    frames = [(f.f_code, line) for f, line in traceback.walk_tb(error.__traceback__) if HELPERS in f.f_code.co_freevars]
    own = [f" at {code.co_filename}:{line}" for code, line in frames if code.co_filename == frames[0][0].co_filename]
    return own[-1] if own else ""


# A launch's arguments and grid, refused where a GPU launch would refuse them.


def bind(function: JITFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Each parameter's value. What is left of `kwargs` must be options of the compiler."""
    options = {name: value for name, value in kwargs.items() if name not in function.arg_names}
    if unknown := options.keys() - _option_names(target.backend()):
        target.leave_to_vendor(f"the launch option {min(unknown)}")
        raise KeyError(f"Keyword argument {min(unknown)} was specified but unrecognised")
    if (asked := (target.backend(), repr(options))) not in _valid_options:
        target.backend().parse_options(dict(options))
        _valid_options.add(asked)
    try:
        bound = function.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name not in options})
    except TypeError as error:
        raise TypeError(f"{function.__name__}(): {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


@functools.cache
def _option_names(backend: Any) -> frozenset[str]:
    return frozenset(field.name for field in dataclasses.fields(backend.parse_options({})))


def grid_of(grid: Any, arguments: dict[str, Any]) -> tuple[int, ...]:
    sizes = grid(dict(arguments)) if callable(grid) else grid
    sizes = tuple(operator.index(sizes[axis]) for axis in range(max(1, min(len(sizes), len(MAX_GRID)))))
    if min(sizes) > 0 and any(map(operator.gt, sizes, MAX_GRID)):
        raise RuntimeError(f"Triton Error [CUDA]: invalid argument (the grid {sizes} exceeds {MAX_GRID})")
    return sizes


def on_device(function: JITFunction, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments as the kernel sees them."""
    with torch._C.DisableTorchFunction(), np.errstate(all="ignore"):
        return {parameter.name: _parameter(parameter, arguments[parameter.name]) for parameter in function.params}


def _parameter(parameter: Any, value: Any) -> Any:
    if parameter.is_constexpr:
        return plain(value)
    if parameter.annotation_type and isinstance(value, (int, float)):
        return _number(value, parameter.annotation_type)
    return _convert(parameter.name, value, specialise=not parameter.do_not_specialize)


def _convert(name: str, value: Any, *, specialise: bool) -> Any:
    if isinstance(value, tuple):
        items = [_convert(f"{name}[{i}]", item, specialise=specialise) for i, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, TensorDescriptor):
        return _descriptor(name, value)
    if isinstance(value, InterpretedFunction):
        return value
    kind = mangle_type(value, specialise)  # raises for what a GPU launch cannot pass either
    if kind == "constexpr":  # None, and also 1: Triton compiles a variant for it
        return plain(value)
    return _pointer(name, value, kind) if hasattr(value, "data_ptr") else _number(value, kind)


@functools.cache
def _type(kind: str) -> tl.dtype:
    return tl.str_to_ty(kind, None)


def _number(value: float, kind: str) -> tl.tensor:
    dtype = _type(kind)
    return tensor(formats.encode(np.array([value]), dtype, 1), dtype)


def _pointer(name: str, value: Any, kind: str) -> tl.tensor:
    held = value if isinstance(value, torch.Tensor) else getattr(value, "base", None)  # triton.reinterpret wraps one
    buffers: tuple[memory.Buffer, ...] = ()
    if isinstance(held, torch.Tensor):
        if held.device.type != "cpu":
            raise NotEmulated(f"the argument {name} is on the device {held.device}, and the interpreter needs the CPU")
        storage = held.untyped_storage()
        start = storage.data_ptr()
        buffers = (memory.Buffer(name, start, start + storage.nbytes(), value.data_ptr()),)
    dtype = _type(kind)
    return scalar(value.data_ptr(), memory.owned(dtype, buffers, value.data_ptr()))


def _descriptor(name: str, value: TensorDescriptor) -> Any:
    if getattr(value, "round_f32_to_tf32", False):
        raise NotEmulated(f"the descriptor {name} rounds to TF32 as it loads")
    base = _convert(name, value.base, specialise=False)
    shape, strides, block = ([int(n) for n in sizes] for sizes in (value.shape, value.strides, value.block_shape))
    try:
        return semantic.make_tensor_descriptor(base, shape, strides, block, value.padding)
    except Exception as error:
        raise NotEmulated(f"the descriptor {name} could not be emulated: {error}") from error
