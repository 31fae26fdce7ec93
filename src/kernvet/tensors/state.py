"""The state of a process that tensors' values depend on: its generators, and torch's flags."""

import hashlib
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, reduce
from typing import Any

import numpy
import numpy.random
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
    "cuda.matmul.allow_fp16_accumulation",
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "mkldnn.enabled",
)
Values = list[Any]
Flag = tuple[Callable[[], Any], Callable[[Any], object]]


def derive(*parts: object) -> int:
    """A seed that depends on its parts alone."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def seed_all(seed: int) -> None:
    seed %= 2**32
    random.seed(seed)
    numpy.random.seed(seed)
    torch.default_generator.manual_seed(seed)  # torch.manual_seed also queues a traceback for each absent device
    if (module := started_accelerator()) is not None:
        module.manual_seed_all(seed)


@contextmanager
def reseeding(salt: int) -> Iterator[None]:
    """Mix `salt` into the seeds that the user's code sets, so that a file that seeds itself still gives fresh draws."""
    setters = [(torch, "manual_seed"), (torch.random, "manual_seed"), (numpy.random, "seed"), (random, "seed")]
    originals = [getattr(owner, name) for owner, name in setters]

    def salted(original: Callable[..., Any]) -> Callable[..., Any]:
        return lambda seed=None: original(derive(seed, salt))

    for (owner, name), original in zip(setters, originals, strict=True):
        setattr(owner, name, salted(original))
    try:
        yield
    finally:
        for (owner, name), original in zip(setters, originals, strict=True):
            setattr(owner, name, original)


# The flags that a judgement, or the code under it, may change.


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


def read_flags() -> Values:
    return [_value(get) for get, _ in FLAGS]


def write_flags(values: Values) -> None:
    for (get, put), value in zip(FLAGS, values, strict=True):
        if value is not None and _value(get) != value:
            put(value)


def math_attention() -> None:
    """For the rest of the process. In spite of their home, these flags hold on every device."""
    for name in ("flash", "mem_efficient", "math", "cudnn"):
        _attention(name)[1](name == "math")
    torch._C._set_sdp_use_overrideable(False)  # a vendor's own kernel


def started_accelerator() -> Any:
    """Its torch module, if this process has used it. To read its generators would start it, and forbid later forks."""
    accelerator = torch.accelerator.current_accelerator()
    module = accelerator and torch.get_device_module(accelerator)
    return module if module and getattr(module, "is_initialized", lambda: True)() else None


@contextmanager
def preserved() -> Iterator[None]:
    """The flags, the current device, and every generator that `seed_all` seeds."""
    with ExitStack() as stack:
        stack.callback(write_flags, read_flags())
        stack.callback(random.setstate, random.getstate())
        stack.callback(numpy.random.set_state, numpy.random.get_state())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if (module := started_accelerator()) and hasattr(module, "set_device"):
            stack.callback(_unless_failed, module.set_device, module.current_device())
        for index in range(module.device_count() if module else 0):
            stack.callback(_unless_failed, module.set_rng_state, module.get_rng_state(index), index)
        yield


def _unless_failed(restore: Callable[..., object], *values: object) -> None:
    with suppress(torch.AcceleratorError):  # the report has it
        restore(*values)
