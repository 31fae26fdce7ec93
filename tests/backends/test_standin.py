"""Installing patches a process for good, so each target's idioms run in one child, each idiom as a file of its own."""

import ast
import json
import subprocess
import sys
import textwrap

import pytest
import torch

from kernvet.backends import errors, standin

DRIVER = """
import ast, json, pathlib, sys
import torch
from kernvet.backends import errors, standin
standin.install(sys.argv[1])
assert not {"torch._dynamo", "torch._inductor", "torch.utils.cpp_extension"} & set(sys.modules)
outcomes = {}
for index, (name, source) in enumerate(json.load(sys.stdin).items()):
    path = pathlib.Path(f"idiom_{index}.py").absolute()
    path.write_text(source)
    module = sys.modules[path.stem] = type(sys)(path.stem)
    module.__file__ = str(path)
    try:
        exec(compile(standin.rewrite(ast.parse(source)), str(path), "exec"), vars(module))
        outcomes[name] = "ok"
    except BaseException as error:
        outcomes[name] = f"{type(error).__name__}: {errors.lacks(error) or error}"
print(json.dumps(outcomes))
"""
PRELUDE = """import torch, torch.nn as nn
x = torch.ones(2, 2)
def expect(value, wanted=True):
    assert value == wanted, value
"""
HELPERS = {
    "helper.py": "import torch\ndef path(x):\n    return 'kernel' if x.is_cuda else torch.zeros(1, device='cuda')\n",
    "kernels.py": "def launch():\n    import triton\n",
}

# `expect` is no guard, so it shows which branch the code would take.
RUNS = {
    "host guards": "assert x.device.type == 'cpu' and not x.is_cuda\nexpect(x.device.type, 'cpu')",
    "host guard that raises": "if x.is_cuda or x.device.type != 'cpu':\n    raise ValueError\nexpect(x.is_cpu)",
    "host C++ with a torch path for GPUs": """
        def build():
            from torch.utils.cpp_extension import load_inline
        expect((x.is_cuda, x.device.type, torch.cuda.is_available()), (False, 'cpu', False))
        assert x.is_cuda""",
    "moves": "expect(all(y is x for y in (x.cuda(), x.cuda(0), x.npu(), x.mlu(), x.gcu(), x.to('cuda:0'), x.to(0))))",
    "move and cast": "expect(x.to('npu', torch.half).dtype, x.to(device='mlu:1', dtype=torch.half).dtype)",
    "factories": """
        for device in ('cuda', 'npu:0', 0, f'cuda:{1}', 'gcu:%d' % 0, x.device, torch.device('npu', 0)):
            options = {'device': device}
            made = torch.zeros(2, device=device) + torch.tensor([1, 1], **options) + x.new_ones(2, device=device)
            expect(made.tolist(), [2, 2])""",
    "partial": "import functools\nexpect(functools.partial(torch.ones, device='cuda')(1).item(), 1)",
    "modules": """
        class Wide(nn.Linear):
            pass
        class Deep(nn.Linear):
            def __init__(self, device):
                expect(device, 'cuda')
                super().__init__(2, 2, device=device)
        for module in (Wide(2, 2, device='cuda'), Deep(device='cuda')):
            expect(module.cuda().npu().to('cuda').to(x.device)(x).shape, (2, 2))""",
    "the user's own callables": """
        class Layer(nn.Module):
            def __place(self, device):
                return device
            def forward(self, **options):
                return self.__place(**options)
        expect((Layer()(device='cuda'), dict(device=x.device)['device'].type), ('cuda', 'cuda'))""",
    "is_cuda": "expect((x.is_cuda, getattr(x, 'is_cuda', False), x.is_cpu, x.get_device()), (True, True, False, 0))",
    "device type": """
        device = x.device
        expect((device.type == 'cuda', device.type != 'cuda', device.type in ('cuda', 'xpu')), (True, False, True))
        expect((device.type == 'cpu', device == torch.device('cpu'), str(device)), (False, False, 'cuda:0'))
        expect(device, torch.device('cuda'))
        match device.type:
            case 'cuda':
                taken = True
        expect(taken)""",
    "npu type": "expect((x.device.type == 'npu', x.is_npu, x.device == torch.device('npu:0')), (True,) * 3)",
    "portable file": "expect((torch.npu.is_available(), {'cuda': 1, 'npu': 2}[x.device.type]), (False, 1))",
    "host metadata beside device data": "assert x.is_cuda and x.cpu().device.type == 'cpu'",
    "other guards still fail": """
        try:
            assert x.is_cuda and x.dim() == 3
        except AssertionError:
            failed = True
        expect(failed)""",
    "availability": """
        from torch.cuda import is_available
        from torch import cuda
        expect(all((torch.cuda.is_available(), is_available(), cuda.is_available(), torch.npu.is_available())))
        expect(all((torch.version.cuda, torch.accelerator.is_available(), torch.cuda.device_count())))""",
    "torch hears the truth": """
        scope = {'__name__': 'torch.anything', 'torch': torch}
        expect(eval('torch.cuda.is_available', scope) is not torch.cuda.is_available)
        expect(eval('torch.ones(1).is_cuda or torch.npu.is_available()', scope), False)""",
    "torch may probe for a driver": """
        scope = {'__name__': 'torch._inductor.anything', 'torch': torch}
        exec('try: torch.cuda.current_device()\\nexcept (AssertionError, RuntimeError): pass\\nprobed = True', scope)
        expect(scope['probed'])""",
    "a device's module, found by its type": """
        backend = getattr(torch, x.cuda().device.type)
        with backend.device(x.device):
            expect(backend.current_device(), 0)""",
    "properties": """
        expect(torch.cuda.get_device_properties(x.device).multi_processor_count > 0)
        expect(torch.cuda.get_device_capability() >= (8, 0) and torch.cuda.mem_get_info()[0] > 0)
        expect(torch.cuda.memory.max_memory_allocated(), 0)""",
    "streams and events": """
        start, end, side = torch.cuda.Event(enable_timing=True), torch.npu.Event(), torch.cuda.Stream()
        with torch.cuda.device(x.device.index), torch.cuda.stream(side), torch.cuda.nvtx.range('a'):
            start.record(), x.record_stream(side), end.record()
        torch.cuda.current_stream().wait_stream(side), torch.npu.synchronize()
        expect(start.elapsed_time(end) >= 0)""",
    "seeds": """
        draws = [(torch.cuda.manual_seed_all(1), torch.rand(1, device='cuda').item())[1] for _ in range(2)]
        for generator in (torch.Generator(device='cuda'), torch.Generator('cuda')):
            draws.append(torch.rand(1, device='cuda', generator=generator.manual_seed(1)).item())
        expect(len(set(draws)), 1)""",
    "autocast": """
        from torch.cuda.amp import autocast
        for scope in (torch.autocast('cuda'), torch.amp.autocast(device_type='npu'), autocast()):
            with scope:
                expect(((x @ x).dtype, torch.is_autocast_enabled('cuda')), (torch.half, True))
        with torch.autocast(x.device.type, dtype=torch.bfloat16):
            expect((x @ x).dtype, torch.bfloat16)
            expect((torch.is_autocast_enabled(), torch.get_autocast_gpu_dtype()), (True, torch.bfloat16))
        expect(torch.is_autocast_enabled(), False)""",
    "autocast's lists": """
        half, row = x.half().requires_grad_(), x[0].half()
        with torch.autocast('cuda'):
            wide = half.softmax(-1), half.sum(), half**2, nn.functional.layer_norm(half, half.shape[-1:]), x[0].dot(row)
            expect({each.dtype for each in wide}, {torch.float32})
            expect({each.dtype for each in (x.mv(x[0]), row.dot(row), half.sum(dtype=torch.half))}, {torch.half})
            expect((x.double().exp().dtype, x.int().sum().dtype), (torch.double, torch.long))
            with torch.autocast('cuda', enabled=False):
                expect(half.exp().dtype, torch.half)
        wide[1].backward()
        expect(half.grad.dtype, torch.half)
        with torch.autocast('cpu', torch.half):
            expect((half.softmax(-1).dtype, torch.einsum('ij,jk', x, x).dtype), (torch.half, torch.half))""",
    "what only the CPU's autocast casts": """
        cube = x.new_ones(1, 2, 2, 2).bfloat16()
        for device, dtype in (('cuda', torch.bfloat16), ('cpu', torch.float32)):
            with torch.autocast(device, torch.bfloat16):
                expect(nn.functional.max_pool3d(cube, 2).dtype, dtype)
                expect(nn.functional.avg_pool3d(cube, 2).dtype, dtype)
                expect(nn.functional.cross_entropy(cube[0, 0], torch.tensor([0, 1])).dtype, torch.float32)""",
    "a checkpoint under autocast": """
        from torch.utils.checkpoint import checkpoint
        for device in ('cuda', 'cpu'):
            leaf = x.clone().requires_grad_()
            with torch.autocast(device, torch.bfloat16):
                y = checkpoint(lambda t: (t @ t).softmax(-1), leaf, use_reentrant=False)
            y[0, 0].backward()
            expect(leaf.grad.dtype, x.dtype)""",
    "a device handed to a base class": """
        class Dense(nn.Linear):
            def __init__(self, width, device='cuda'):
                super().__init__(width, width, True, device)
        expect(Dense(2).weight.is_cuda)""",
    "default device": """
        torch.set_default_device('cuda')
        expect(torch.ones(1).item(), 1)
        torch.set_default_device(None)
        with torch.device('cuda'):
            expect(nn.Linear(1, 1).weight.is_cuda)""",
    "meta": "with torch.device('meta'):\n    y = torch.ones(1)\nexpect((y.device.type, y.is_cuda), ('meta', False))",
    "pinned": "expect((x.pin_memory() + torch.ones(2, pin_memory=True)).sum().item(), 8)",
    "typed constructors": """
        half = torch.cuda.FloatTensor([1]).type(torch.cuda.HalfTensor)
        expect((half.dtype, half.type('torch.cuda.IntTensor').dtype), (torch.half, torch.int))""",
    "vendor imports": """
        import torch_npu, torch_mlu.utils.gpu_migration
        from torch_npu.contrib import transfer_to_npu
        torch.npu.set_compile_mode(jit_compile=False)
        expect(torch_npu.npu.is_available() and torch_npu.npu.current_device() == 0)""",
    "custom operator": """
        @torch.library.custom_op('idioms::only', mutates_args=(), device_types='cuda')
        def only(x: torch.Tensor) -> torch.Tensor:
            return x + 1
        only.register_kernel('cpu')(lambda x: x - 1)
        expect(only(x).sum().item(), 8)""",
    "library with a fallback": """
        library = torch.library.Library('both', 'DEF')
        library.define('f(Tensor x) -> Tensor')
        library.impl('f', lambda x: x - 1, 'CPU')
        torch.library.impl('both::f', 'cuda', lambda x: x + 1, lib=library)
        expect(torch.ops.both.f(x).sum().item(), 8)""",
    "triton_op": """
        @torch.library.triton_op('idioms::fused', mutates_args=())
        def fused(x: torch.Tensor) -> torch.Tensor:
            return torch.full((1,), float(x.is_cuda), device=x.device)
        expect(fused(x).item(), 1)""",
    "thread": """
        from concurrent.futures import ThreadPoolExecutor
        expect(ThreadPoolExecutor().submit(lambda: torch.ones(1, device='cuda').is_cuda).result())""",
    "backward": """
        class Twice(torch.autograd.Function):
            @staticmethod
            @torch.amp.custom_fwd(device_type='cuda')
            def forward(ctx, x):
                return x * 2
            @staticmethod
            @torch.cuda.amp.custom_bwd
            def backward(ctx, grad):
                return torch.full((2, 2), 2.0, device='cuda') if grad.is_cuda else grad
        Twice.apply(x.requires_grad_()).sum().backward()
        expect(x.grad.sum().item(), 8)""",
    "helper module": "import helper\nexpect(helper.path(x), 'kernel')",
    "kernels in a helper": "import kernels\nexpect(x.device.type == 'cpu', False)\nassert x.device.type == 'cpu'",
    "script": """
        @torch.jit.script
        def scripted(x):
            assert x.is_cuda
            return x.cuda() + torch.ones(2, device='cuda') + torch.ones(2, device=x.device)
        expect(scripted(x).sum().item(), 12)""",
    "compile": """
        def pick(x, device):
            return 1 if device.type == 'cuda' else -1
        @torch.compile(backend='aot_eager', fullgraph=True)
        def compiled(x):
            assert x.is_cuda
            if not torch.cuda.is_available() or x.device.type == 'cpu':
                return x * 0
            with torch.autocast('cuda', enabled=False):
                y = x.cuda().to('cuda').to(x.device).to(0).to(torch.device('cuda')) * pick(x, device=x.device)
            y = (y + 0).to(torch.half).type(torch.float) * (y + 0).is_cuda * (type(y) is torch.Tensor)
            return y + torch.ones(2, device=x.device) + x.new_ones(2, device='cuda')
        expect(compiled(x).sum().item(), 12)""",
    "modes": """
        from torch.utils._python_dispatch import TorchDispatchMode
        seen = []
        class Functions(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                seen.append(function)
                return function(*args, **kwargs or {})
        class Operators(TorchDispatchMode):
            __torch_dispatch__ = Functions.__torch_function__
        with Functions(), Operators():
            torch.ones(1, device='cuda')
        expect(seen, [torch.ones, torch.ops.aten.ones.default])""",
    "classes": """
        import torch_npu
        cuda = torch.cuda
        for kind in (cuda.Stream, cuda.Event, cuda.CUDAGraph, cuda.graph, cuda.ExternalStream, cuda.device,
                     cuda.graphs.CUDAGraph, cuda.amp.autocast, cuda.amp.GradScaler, torch.npu.NPUGraph, torch_npu.Any):
            class Own(kind):
                pass
            expect((isinstance(x, kind), isinstance(None, kind | None), isinstance(x, None | kind)), (0, 1, 0))
        expect(isinstance(cuda.current_stream(), cuda.Stream) and isinstance(cuda.amp.autocast(), torch.autocast))""",
    "compiled autocast": """
        @torch.compile(backend='eager', fullgraph=True)
        def compiled(x):
            with torch.cuda.amp.autocast():
                return x @ x
        expect(compiled(x).dtype, torch.half)""",
    "compiled autocast's lists": """
        def scores(x):
            with torch.autocast('cuda'):
                return (x @ x).softmax(-1), torch.mv(x, x[0])
        outside = torch.autocast('cuda')(lambda x: ((x @ x).softmax(-1), torch.mv(x, x[0])))
        for function in (scores, outside):
            found = torch.compile(function, backend='aot_eager')(x)
            expect([tensor.dtype for tensor in found], [torch.float32, torch.half])""",
    "line numbers": "import sys\nexpect((x.is_cuda, sys._getframe().f_lineno), (True, 6))",
}
STOPS = {
    "torch.cuda.CUDAGraph()": "NotEmulated: a CUDA graph",
    "from torch.cuda.graphs import make_graphed_callables as f; f(abs, ())": "NotEmulated: a CUDA graph",
    "import torch_npu; torch_npu.npu_rms_norm(x, x)": "NotEmulated: torch_npu.npu_rms_norm",
    "torch.ops.npu.npu_swiglu(x)": "NotEmulated: torch.ops.npu.npu_swiglu",
    "torch.cuda._compile_kernel('', 'k')": "NotEmulated: a kernel compiled by NVRTC",
    "from torch.cuda.jiterator import _create_jit_fn as f; f('')": "NotEmulated: the jiterator",
    "eval('torch.ones(1, device=d)', {'torch': torch, 'd': torch.device('cuda')})": "NotEmulated: the code reaches",
    "torch.cudnn_grid_sampler(x[None, None], x[None, None])": "NotEmulated: aten::cudnn_grid_sampler",
    "torch.ops.aten.cudnn_grid_sampler(x[None, None], x[None, None])": "NotEmulated: aten::cudnn_grid_sampler",
    "torch.library.define('bare::f', '(Tensor x) -> Tensor'); torch.ops.bare.f(x)": "NotImplementedError: Could not",
    "torch.cuda.made_up()": "AttributeError",
    "type('Own', (torch.cuda.CUDAGraph,), {})()": "NotEmulated: a CUDA graph",
    "import torch_npu\nclass Own(torch_npu.Thing): pass\nOwn()": "NotEmulated: torch_npu.Thing",
    "torch.cuda.get_device_properties(0).uuid": "AttributeError: the CPU's stand-in for _CudaDeviceProperties has no",
    "torch.cuda.Event().cuda_event": "AttributeError: the CPU's stand-in for Event has no cuda_event",
    "torch.cuda.Event().made_up": "AttributeError: 'Event' object has no",
    "torch._C._cuda_made_up": "AttributeError: module 'torch._C' has no",
}
# The meta device is the one real target that every machine has.
REDIRECTED = {
    "moves": "expect({y.device.type for y in (x.npu(), x.cuda(), x.to('npu'), torch.ones(1, device='mlu'))}, {'meta'})",
    "questions": "y = x.npu()\nexpect((y.is_npu, y.device.type == 'npu', x.is_npu, x.is_cpu), (1, 1, 0, 1))",
    "guards hold": "try:\n    assert x.is_npu\nexcept AssertionError:\n    failed = True\nexpect(failed)",
    "other files are untouched": "expect((x.device.type, '__kernvet__' in globals()), ('cpu', False))",
}


def run_idioms(folder, target, idioms):
    for name, source in HELPERS.items():
        (folder / name).write_text(source)
    sources = json.dumps({name: PRELUDE + textwrap.dedent(source) for name, source in idioms.items()})
    command = [sys.executable, "-c", DRIVER, target]
    child = subprocess.run(command, input=sources, cwd=folder, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    assert not list(folder.glob("__pycache__/helper*")), "rewritten code must not be cached"
    return json.loads(child.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def on_the_cpu(tmp_path_factory):
    return run_idioms(tmp_path_factory.mktemp("cpu"), "cpu", RUNS | {source: source for source in STOPS})


@pytest.fixture(scope="module")
def on_a_device(tmp_path_factory):
    return run_idioms(tmp_path_factory.mktemp("device"), "meta", REDIRECTED)


@pytest.mark.parametrize("idiom", RUNS)
def test_idiom_runs_on_the_cpu(on_the_cpu, idiom):
    if idiom == "script" and not hasattr(torch.jit, "script"):
        pytest.skip("torch 2.16 has no TorchScript")
    assert on_the_cpu[idiom] == "ok"


@pytest.mark.parametrize("source", STOPS)
def test_what_cannot_be_emulated_stops(on_the_cpu, source):
    assert on_the_cpu[source].startswith(STOPS[source])


@pytest.mark.parametrize("idiom", REDIRECTED)
def test_other_accelerators_are_redirected_to_a_real_one(on_a_device, idiom):
    assert on_a_device[idiom] == "ok"


def test_rewrite_does_nothing_until_installed():
    source = "y = x.to('npu') if x.is_cuda else x.device"
    assert ast.unparse(standin.rewrite(ast.parse(source))) == source


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (AssertionError("Torch not compiled with CUDA enabled"), "needs a GPU"),
        (RuntimeError("Found no NVIDIA driver on your system."), "needs a GPU"),
        (NotImplementedError("\"avg_pool3d_out_frame\" not implemented for 'Half'"), "avg_pool3d_out_frame for Half"),
        (NotImplementedError("Could not run 'aten::f' with arguments from the 'CPU' backend."), "aten::f"),
        (OSError("CUDA_HOME environment variable is not set."), "nvcc"),
        (RuntimeError("No working C++ compiler found"), "C++ compiler"),
        (ModuleNotFoundError(name="torch_musa.core"), "torch_musa is not installed"),
    ],
)
def test_lacks_names_what_is_missing(error, reason):
    wrapper = RuntimeError("the kernel failed")
    wrapper.__cause__ = error
    assert reason in errors.lacks(error)
    assert errors.lacks(wrapper) == errors.lacks(error)


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="this torch has the name")
@pytest.mark.parametrize("source", ["torch._C._cuda_getDevice", "from torch._C import _cuda_getDevice"])
def test_a_name_that_only_other_builds_of_torch_have_is_lacking(source):
    with pytest.raises((AttributeError, ImportError)) as raised:
        exec(source, {"torch": torch})
    assert errors.lacks(raised.value) == "this build of torch has no torch._C._cuda_getDevice"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: __import__("no_such_kernel_library"),
        lambda: __import__(pytest.importorskip("triton").__name__ + ".made_up"),
        lambda: torch.ones(2, dtype=torch.long).softmax(0),
        lambda: torch.ones(2) @ torch.ones(3),
    ],
)
def test_lacks_excuses_no_mistake(mistake):
    with pytest.raises((ImportError, RuntimeError)) as raised:
        mistake()
    assert errors.lacks(raised.value) is None


def test_what_setuptools_vendors_is_not_rewritten(monkeypatch):
    monkeypatch.setattr(standin.devices.setting, "emulated", True)
    assert standin.devices.is_users("backports.tarfile", "/lib/site-packages/backports/tarfile.py")
    assert not standin.devices.is_users(
        "backports.tarfile", "/lib/site-packages/setuptools/_vendor/backports/tarfile.py"
    )
