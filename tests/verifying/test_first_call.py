"""A process that kernvet did not start: Triton's own interpreter may have run in it, and its files name a GPU."""

import functools
import subprocess
import sys

import pytest
import torch

import kernvet as kv

KERNELS = """
import torch, triton, triton.language as tl

@triton.jit
def _mul(a, b, out, N: tl.constexpr):
    i = tl.arange(0, N)
    tl.store(out + i, tl.load(a + i) * tl.load(b + i))

def mul(a, b):
    _mul[(1,)](a, b, out := torch.empty_like(a), a.numel())
    return out

torch.manual_seed(0)
a, b = torch.randn(2, 64, dtype=torch.bfloat16)
"""

AS_A_TEST = f"""
import pytest, kernvet as kv
{KERNELS}
@pytest.mark.parametrize("attempt", range(3))
def test_the_same(attempt):
    out = mul(a, b)
    kv.assert_close(out, torch.mul, a, b)
"""

AS_A_SCRIPT = f"""
import kernvet as kv
{KERNELS}
out = mul(a, b)
kv.assert_close(out, torch.mul, a, b)
"""

AFTER_TRITONS_OWN = f"""{KERNELS}
@triton.jit
def offsets(r, c, cols):
    return r[:, None] * cols + c[None, :]

@triton.jit
def _copy(x, y, rows, cols, R: tl.constexpr, C: tl.constexpr):
    r, c = tl.arange(0, R), tl.arange(0, C)
    keep = tl.where(r < rows, 1, 0).to(tl.int1)[:, None] & (c < cols)[None, :]
    at = offsets(r, c, cols)
    tl.max(at)
    tl.store(y + at, tl.load(x + at, keep), keep)

def copy(x):
    _copy[(1,)](x, y := torch.empty_like(x), *x.shape, 8, 16)
    return y

@triton.jit
def scale(x, y):
    at = tl.arange(0, 4096)
    tl.store(y + at, (tl.load(x + at) * 1.3).to(tl.bfloat16))

x, truncated = torch.randn(4096), torch.empty(4096, dtype=torch.bfloat16)
scale[(1,)](x, truncated)
garbage = mul(a, b)
copy(torch.randn(5, 12))

import kernvet as kv

def verdict(call, *args):
    try:
        print(call(*args).verdict)
    except kv.Failure as failure:
        print(failure.result.verdict)

verdict(kv.assert_close, garbage, torch.mul, a, b)
verdict(kv.assert_close, truncated, lambda x: (x * 1.3).bfloat16(), x)
verdict(kv.using(probes=["memory"]).verify, copy, torch.clone, torch.randn(5, 12))
verdict(kv.assert_close, mul(a, b), torch.mul, a, b)
verdict(kv.assert_close, mul(a, a), torch.mul, a, b)
"""


@pytest.fixture
def printed(tmp_path):
    def run(text, *before):
        (tmp_path / "test_it.py").write_text(text)
        done = subprocess.run([sys.executable, *before, "test_it.py"], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_the_first_result_of_a_test_run_is_as_right_as_the_second(printed):
    assert "3 passed" in printed(AS_A_TEST, "-m", "pytest", "-p", "no:hypothesispytest")


def test_so_is_a_scripts(printed):
    assert printed(AS_A_SCRIPT + "print('passed')") == "passed\n"


def test_what_tritons_own_interpreter_did_is_not_held_against_a_kernel(printed):
    assert printed(AFTER_TRITONS_OWN).split() == ["inconclusive", "pass", "pass", "pass", "wrong"]


def guarded(x, factor=2):
    with torch.cuda.device(x.device.index):
        return x * factor


def on_the_device(x):
    assert x.is_cuda and x.device.type == "cuda"
    return torch.zeros(x.shape, device="cuda") + guarded(x.cuda())


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return on_the_device(x)


class Layer(torch.nn.Module):
    def forward(self, x):
        return Doubling.apply(x).to("cuda:0")


without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="nothing stands in beside a real GPU")
verify = kv.using(probes=["values"]).verify


@without_a_gpu
@pytest.mark.parametrize("kernel", [guarded, on_the_device, torch.nn.Sequential(Layer())])
def test_the_cpu_stands_in_for_a_call_and_no_longer(kernel):
    def state():
        return on_the_device.__code__, set(globals()), torch.cuda.is_available(), type(torch.cuda), torch.Tensor.cuda

    before = state()
    assert verify(kernel, lambda x: x * 2, torch.randn(8, 64)).verdict == "pass"
    assert state() == before


@without_a_gpu
def test_a_wrong_kernel_is_wrong_on_the_stand_in():
    with pytest.raises(kv.Failure) as failure:
        verify(functools.partial(guarded, factor=2.001), lambda x: x * 2, torch.randn(8, 64))
    assert failure.value.result.verdict == "wrong"
