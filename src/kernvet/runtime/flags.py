"""The state of a process that a judgement, or the code under it, may change."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import numpy
import torch

BACKEND_FLAGS = (
    "fp32_precision",  # ahead of the narrower ones, which it overwrites
    "cudnn.fp32_precision",
    "cudnn.conv.fp32_precision",
    "cudnn.rnn.fp32_precision",
    "cuda.matmul.fp32_precision",
    "mkldnn.matmul.fp32_precision",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "mkldnn.enabled",
)
Values = list[Any]
Flag = tuple[Callable[[], Any], Callable[[Any], object]]


def _backend(path: str) -> Flag:
    *owners, name = path.split(".")
    owner = reduce(getattr, owners, torch.backends)
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _attention(name: str) -> Flag:
    return getattr(torch.backends.cuda, f"{name}_sdp_enabled"), getattr(torch.backends.cuda, f"enable_{name}_sdp")


FLAGS: list[Flag] = [
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.is_grad_enabled, torch.set_grad_enabled),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    # torch keeps these two apart from `fp32_precision`, and refuses to read them once the two disagree.
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    _backend("cudnn.allow_tf32"),
    *map(_backend, BACKEND_FLAGS),
    *map(_attention, ("flash", "mem_efficient", "math", "cudnn")),
]


def _value(get: Callable[[], Any]) -> Any:
    try:
        return get()
    except (RuntimeError, AttributeError):
        return None


def read() -> Values:
    return [_value(get) for get, _ in FLAGS]


def write(values: Values) -> None:
    for (get, put), value in zip(FLAGS, values, strict=True):
        if value is not None and _value(get) != value:
            put(value)


def math_attention() -> None:
    """For the rest of the process. In spite of their home, these flags hold on every device."""
    for name in ("flash", "mem_efficient", "math", "cudnn"):
        _attention(name)[1](name == "math")
    torch._C._set_sdp_use_overrideable(False)  # a vendor's own kernel


@contextmanager
def preserved() -> Iterator[None]:
    """The flags, and every generator that `seed_all` seeds."""
    flags, states = read(), (random.getstate(), numpy.random.get_state())
    accelerator = torch.accelerator.current_accelerator()
    kind = accelerator.type if accelerator else "cuda"
    devices = range(torch.accelerator.device_count()) if accelerator else range(0)
    try:
        with torch.random.fork_rng(list(devices), device_type=kind):
            yield
    finally:
        write(flags)
        random.setstate(states[0])
        numpy.random.set_state(states[1])
