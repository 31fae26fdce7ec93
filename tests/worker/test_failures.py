"""What an exception comes to is decided by its type and by where it was raised."""

import runpy
import shutil
import sys
import textwrap
from types import SimpleNamespace

import pytest

from kernvet.backends import cpp
from kernvet.core.stop import Cause, Launches, StopKind
from kernvet.worker.watch import describe

TOP = "import json, torch, kernvet as kv\nimport torch.nn.functional as F\nx = torch.ones(3, 5)\n"
KERNEL = """
import triton, triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

@triton.jit
def helper(N: tl.constexpr):
    return tl.arange(0, N)

@triton.constexpr_function
def even(n):
    assert n % 2 == 0, "rank mismatch"

@triton.jit
def kernel(x, n, N: tl.constexpr):
    i = tl.arange(0, 4)
    {line}
"""
MISLEADING = [
    "rank mismatch",
    "size mismatch",
    "NameError",
    "CUDA out of memory",
    "No CUDA GPUs are available",
    "no autograd formula was registered",
    "cannot resize",
]


@pytest.fixture
def stop_of(files):
    def stop_of(source):
        path = str(files.write(TOP + textwrap.dedent(source)))
        try:
            runpy.run_path(path)
        except BaseException as error:
            return describe(error, path, SimpleNamespace(has_failed=lambda: False), Launches())
        raise AssertionError("nothing was raised")

    return stop_of


@pytest.fixture
def launch_stop(stop_of):
    pytest.importorskip("triton")
    from kernvet.backends import triton

    triton.install()

    def launch_stop(line="pass", launch="kernel[(1,)](x, 3, 3)", **options):
        with triton.metered(None, compile_first=True, **options):
            return stop_of(KERNEL.format(line=line) + launch)

    return launch_stop


@pytest.mark.parametrize(
    "source",
    [
        "assert len(x) == 4",
        "raise ValueError",
        "raise TypeError('float16 only')",
        "raise NotImplementedError",
        "raise kv.Unsupported('odd')",
        "torch._assert(False, 'odd')",
        "torch._check(False)",
        "try:\n    assert False\nexcept Exception as error:\n    raise RuntimeError('failed') from error",
        "try:\n    x.view(4)\nexcept Exception:\n    raise",
        "try:\n    {4: 1}[len(x)]\nexcept KeyError:\n    raise ValueError('no such size') from None",
        "def other():\n    assert False\ntry:\n    import no_such_module\nexcept ImportError:\n    other()",
        "x.view(4, -1)",
        "x.T.view(-1)",
        "x[:0].view(0, -1)",
        "x + x.T",
        "torch.ones(5).add_(x)",
        "x.expand(4, 5)",
        "x @ x",
        "x[0] @ x[:, 0]",
        "torch.bmm(x[None], x[None])",
        "torch.einsum('ij,jk', x, x)",
        "torch.cat([x, x.T])",
        "torch.stack([x, x.T])",
        "x[3]",
        "x[torch.tensor([7])]",
        "F.embedding(torch.tensor([7]), x)",
        "x.gather(0, torch.tensor([[7]]))",
        "x.topk(9)",
        "x.narrow(1, 0, 9)",
        "x.split([2, 2], 1)",
        "x.unflatten(1, (2, 2))",
        "x.unfold(1, 9, 1)",
        "x.as_strided((9, 9), (9, 1))",
        "x.view(torch.float64)",
        "x[:0].amax(0)",
        "torch.empty(len(x) - 4)",
        "F.layer_norm(x, (4,))",
        "F.conv1d(x, torch.ones(1, 3, 9))",
        "F.conv1d(x, torch.ones(1, 4, 1))",
        "F.group_norm(x, 2)",
        "torch.compile(lambda x: x @ x, backend='eager')(x)",
    ],
)
def test_refusals(stop_of, source):
    assert Cause.REFUSAL in stop_of(source).causes


@pytest.mark.parametrize(
    "source",
    [
        "y",
        "def f():\n    y += 1\nf()",
        "x.no_such",
        "torch.nn.ReLU().no_such",
        "len(1)",
        "x.view('a')",
        "1 // 0",
        "{}[3]",
        "x.shape[2]",
        "a, b, c = x.shape",
        "import no_such_module",
        "json.loads('')",
        "raise NameError('odd')",
        "raise AttributeError('odd')",
        "raise SystemExit(1)",
        "assert y",
        "x @ x.T.double()",
        "x.sum(4)",
        "x.long().softmax(0)",
        "bool(x)",
        "torch.nn.Module()(x)",
        "try:\n    y\nexcept Exception:\n    raise",
        "try:\n    len(1)\nexcept Exception as error:\n    raise error",
        "try:\n    y\nexcept Exception as error:\n    raise ValueError('odd') from error",
        "try:\n    {}[3]\nexcept Exception as error:\n    raise ValueError('odd') from error",
        "try:\n    y\nexcept Exception:\n    raise ValueError('odd') from None",
        "try:\n    y\nexcept Exception:\n    assert False",
        "try:\n    assert False\nexcept Exception:\n    y",
        "{}['shape mismatch']",
        "int('shape mismatch')",
    ],
)
def test_faults(stop_of, source):
    stop = stop_of(source)
    assert (stop.kind, Cause.REFUSAL in stop.causes) == (StopKind.RAISED, False)


@pytest.mark.parametrize("words", MISLEADING)
@pytest.mark.parametrize(
    ("source", "causes"),
    [
        ("assert len(x) == 65536, {!r}", (Cause.REFUSAL,)),
        ("raise RuntimeError({!r})", (Cause.REFUSAL,)),
        ("torch._check(False, lambda: {!r})", (Cause.REFUSAL,)),
        ("getattr(x, {!r})", ()),
        ("float({!r})", ()),
        ("torch.device({!r})", ()),
        ("open({!r})", ()),
    ],
)
def test_the_candidates_words_decide_nothing(stop_of, source, causes, words):
    stop = stop_of(source.format(words))
    assert (stop.kind, stop.causes) == (StopKind.RAISED, causes)


@pytest.mark.parametrize("source", ["torch.empty(2**55)", "bytearray(2**55)"])
def test_memory_that_really_ran_out(stop_of, source):
    assert stop_of(source).causes == (Cause.MEMORY,)


@pytest.mark.parametrize(
    ("line", "refusal"),
    [
        ("tl.static_assert(N == 4, 'rank mismatch')", True),
        ("tl.static_assert(N == 4, 'CUDA out of memory')", True),
        ("even(N)", True),
        ("tl.arange(0, N)  # rank mismatch", True),
        ("helper(N)", True),
        ("tl.zeros([N, 4], tl.float32)", True),
        ("tl.arange(0, 2 ** 21 * (N - 2))", True),
        ("i + tl.arange(0, N + 5)", True),
        ("i.reshape(N - 1, 4)", True),
        ("a = tl.zeros([N + 1, N + 1], tl.float16); tl.dot(a, a)", True),
        ("tl.arange(0, 100)", False),
        ("tl.zeros([3, 4], tl.float32)", False),
        ("tl.arange(0, n)  # power of 2", False),
        ("tl.dot(i, i)", False),
        ("i[0]", False),
        ("tl.relu(i)", False),
        ("tl.load(i)", False),
        ("tl.reduce(i, 0)", False),
        ("i.to(tl.float16, bitcast=True)", False),
        ("i + y", False),
        ("i + 1 // (N - 3)", False),
        ("tl.static_assert(n == 4)", False),
    ],
)
def test_what_the_compiler_rejects(launch_stop, line, refusal):
    stop = launch_stop(line)
    assert (stop.kind, stop.causes) == (StopKind.RAISED, (Cause.REFUSAL,) * refusal), stop.message


@pytest.mark.parametrize(
    ("launch", "refusal"),
    [
        ("kernel[(1, 65536)](x, 3, 3)", False),
        ("kernel[(1,)](x, 3, 3, num_warps=3)", False),
        ("kernel[(1,)](x, 3, 3, num_warps=64)", False),
        ("kernel[(1,)](x, 3, 3, no_such=1)", False),
        ("kernel[(1,)](x)", False),
        ("TensorDescriptor.from_tensor(x, [4, 4])", True),
    ],
)
def test_what_a_launch_rejects(launch_stop, launch, refusal):
    stop = launch_stop(launch=launch, target="sm_89")
    assert (stop.kind, stop.causes) == (StopKind.RAISED, (Cause.REFUSAL,) * refusal), stop.message


def test_a_kernel_that_does_not_fit_shared_memory_declines_the_size(launch_stop):
    tile = "tl.load(x + tl.arange(0, 32)[:, None] * N + tl.arange(0, N))"
    line = f"tl.store(x, tl.sum(tl.dot({tile}, tl.load(x + tl.arange(0, N)[:, None] * 32 + tl.arange(0, 32)))))"
    stop = launch_stop(line, "kernel[(1,)](torch.ones(2**15), 3, 512)", target="sm_89")
    assert ("shared memory" in stop.message, stop.causes) == (True, (Cause.REFUSAL,))


# What pybind11 makes of a TORCH_CHECK, without the minute that torch's headers take to compile.
EXTENSION = """
#include <Python.h>
static PyObject* check(PyObject*, PyObject* words) { PyErr_SetObject(PyExc_RuntimeError, words); return nullptr; }
static PyMethodDef methods[] = {{"check", check, METH_O, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "checks", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_checks() { return PyModule_Create(&definition); }
"""
BUILD = (
    "from torch.utils.cpp_extension import load_inline\next = load_inline('checks', {!r}, no_implicit_headers=True)\n"
)


@pytest.fixture
def builds(monkeypatch):
    if shutil.which("c++") is None:
        pytest.skip("needs a C++ compiler")
    from torch.utils import cpp_extension

    for name in ("load", "load_inline", "_import_module_from_library"):
        monkeypatch.setattr(cpp_extension, name, getattr(cpp_extension, name))
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    cpp.install("cpu")


@pytest.mark.parametrize("call", ["ext.check({!r})", "f = ext.check\nf(\n{!r}\n)", "(lambda: ext)().check({!r})"])
def test_a_check_in_an_extension_is_a_refusal_whatever_it_says(stop_of, builds, call):
    for words in MISLEADING:
        stop = stop_of(BUILD.format(EXTENSION) + call.format(words))
        assert (stop.kind, stop.causes) == (StopKind.RAISED, (Cause.REFUSAL,)), stop.message
    assert stop_of(BUILD.format(EXTENSION) + "ext.check()").causes == ()
    assert stop_of(BUILD.format(EXTENSION) + "ext.check(x @ x.T.double())").causes == ()


@pytest.mark.parametrize(
    ("source", "refusal"),
    [
        ('static_assert(3 == 4, "CUDA out of memory");', True),
        ("int n = m;  // error: static assertion failed, size mismatch", False),
        ("#error No CUDA GPUs are available", False),
    ],
)
def test_a_build_that_fails(stop_of, builds, source, refusal):
    stop = stop_of(BUILD.format(source))
    assert (stop.kind, stop.causes) == (StopKind.RAISED, (Cause.REFUSAL,) * refusal), stop.log
