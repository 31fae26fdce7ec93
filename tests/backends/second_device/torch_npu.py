"""A second device, made of host memory, and as strict as CUDA. It takes a vendor's name, so `--device npu` finds it.

It refuses tensors and generators of the host, has its own random numbers and its own thread for backward passes, and
after a bad index fails for the rest of the process. Importing it cannot be undone.
"""

import re
from functools import partial

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from kernvet.backends.devices import Accelerator

Accelerator.has_float64 = True  # so that the reference runs here, as on CUDA

ON_THE_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
SCALARS = re.compile(r"aten::(masked_fill|fill|index_fill|where|_index_put_impl|floor_divide|lerp|[lg][te]|eq|ne)_?$")
ASSERTED = re.compile(r"out of (bounds|range)|between 0 and 1|probability|invalid multinomial")
OF_THE_DIMENSIONS = "Dimension out of range"  # which the host checks


class Module(_DummyBackendModule):
    generator, failure = torch.Generator(), ""

    def synchronize(self, device=None):
        if self.failure:
            raise torch.AcceleratorError(f"device-side assert triggered: {self.failure}")

    def set_device(self, index):
        pass

    def get_device_name(self, index):
        return "a second device"

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def manual_seed_all(self, seed):
        self.generator.manual_seed(seed + 1)

    def get_rng_state(self, device=None):
        return self.generator.get_state()

    def set_rng_state(self, state, device=None):
        self.generator.set_state(state)


_setup_privateuseone_for_python_backend("npu", module := Module())
DEVICE = torch.device("npu", 0)
places = {}  # of generators, by address, since the dispatcher hands on another object


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        made = super().__new__(cls)
        places[made._cdata] = torch.device(device).type
        return made


torch.Generator = Generator


def window(onto, tensor, device):
    """Makes `onto` show the tensor's memory as that device's."""
    theirs = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(theirs.data_ptr(), torch.device(device), theirs.nbytes())
    storage.owner = theirs
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    torch.ops.aten.set_.source_Storage_storage_offset.redispatch(ON_THE_CPU, onto, storage, *layout)
    torch._C._set_conj(onto, tensor.is_conj())
    torch._C._set_neg(onto, tensor.is_neg())
    return onto


def is_here(value):
    return isinstance(value, torch.Tensor) and value.device.type == "npu"


def require_one_device(op, args, kwargs):
    name = op._schema.name
    if (generator := kwargs.get("generator")) and places.get(generator._cdata) != "npu":
        raise RuntimeError("Expected a 'npu' device type for generator but found 'cpu'")
    if name in ("aten::index", "aten::_index_put_impl_") and is_here(args[0]):
        args = args[0], args[2:]
    scalars = torch.Tag.pointwise in op.tags or SCALARS.match(name)
    for value in tree_leaves((args, kwargs)):
        if isinstance(value, torch.Tensor) and not is_here(value) and (value.dim() or not scalars):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found npu:0 and cpu")


def on_the_host(op, args, kwargs):
    seeded = torch.Tag.nondeterministic_seeded in op.tags
    if seeded:
        hosts = torch.get_rng_state()
        torch.set_rng_state(module.get_rng_state())
    try:
        return (op.overloadpacket if torch.Tag.pointwise in op.tags else op)(*args, **kwargs)  # numbers as tensors
    except (IndexError, RuntimeError) as error:
        if ASSERTED.search(str(error)) and OF_THE_DIMENSIONS not in str(error):
            module.failure = str(error)
            module.synchronize()
        raise
    finally:
        if seeded:
            module.set_rng_state(torch.get_rng_state())
            torch.set_rng_state(hosts)


def compute(op, *args, **kwargs):
    originals = {}

    def lowered(value):
        if not is_here(value):
            return torch.device("cpu") if isinstance(value, torch.device) else value
        twin = torch.empty(0, dtype=value.dtype)
        originals[id(twin)] = value, twin
        return window(twin, value, "cpu") if value.numel() else twin.resize_(value.shape)

    def raised(value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in originals:
            return window(torch._C._acc.create_empty_tensor((0,), value.dtype), value, DEVICE)
        given = originals[id(value)][0]
        return given if given.shape == value.shape else window(given, value, DEVICE)

    module.synchronize()
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        if op is COPY:
            lowered(args[1]).copy_(lowered(args[0]))
            return args[1]
        require_one_device(op, args, kwargs)
        return tree_map(raised, on_the_host(op, *tree_map(lowered, (args, kwargs))))


COPY = torch.ops.aten._copy_from.default
library = torch.library.Library("aten", "IMPL")
for full in torch._C._dispatch_get_all_op_names():
    has = partial(torch._C._dispatch_has_kernel_for_dispatch_key, full)
    packet, _, overload = full.removeprefix("aten::").partition(".")
    whole = packet in ("_copy_from", "convolution", "convolution_backward")
    if full.startswith("aten::") and (whole or (has("CPU") and not has("CompositeImplicitAutograd"))):
        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        is_view = op.is_view or packet in ("set_", "is_set_to")
        library.impl(op, partial(op.redispatch, ON_THE_CPU) if is_view else partial(compute, op), "PrivateUse1")
