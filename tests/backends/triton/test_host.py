"""What host code asks of Triton: tuning, warming up, timing, and facts about the device."""

import os
import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl
from torch.overrides import TorchFunctionMode

from kernvet.backends.triton import metered
from kernvet.backends.triton.errors import KernelCompileError

CONFIGS = [
    triton.Config({"BLOCK": 16, "GROUP": 64}),
    triton.Config({"BLOCK": 64, "GROUP": 1}, num_warps=8),
    triton.Config({"BLOCK": 32, "GROUP": 1}),
]


@triton.jit
def add_block(x, n, BLOCK: tl.constexpr, GROUP: tl.constexpr, LIMIT: tl.constexpr):
    tl.atomic_add(x, BLOCK)
    tl.static_assert(BLOCK <= LIMIT)


def tuned(**options):
    return triton.autotune(CONFIGS, ["n"], **options)(triton.heuristics({"LIMIT": lambda a: a["n"]})(add_block))


@pytest.mark.parametrize(("n", "block"), [(100, 64), (40, 32)])
def test_the_largest_valid_tile_runs_once(n, block):
    kernel, x = tuned(), torch.zeros(1)
    with metered(None) as meter:
        kernel[lambda meta: (1, meta["GROUP"])](x, n)
    assert x.item() == kernel.best_config.kwargs["BLOCK"] == block
    assert meter.launches == [("add_block", (1, 1))]


def test_with_no_valid_config_the_kernel_does_not_compile():
    with pytest.raises(KernelCompileError, match="static assertion"):
        tuned()[(1,)](torch.zeros(1), 8)


def test_pruning_and_resetting_are_honoured():
    x = torch.ones(1)
    tuned(prune_configs_by={"early_config_prune": lambda c, *_, **__: c[::2]}, reset_to_zero=["x"])[(1,)](x, 100)
    assert x.item() == 32


def test_a_warmed_up_kernel_can_be_sized_and_launched():
    x = torch.zeros(1)
    compiled = add_block.warmup(torch.float32, 2, BLOCK=4, GROUP=1, LIMIT=4, grid=(1,))
    compiled._init_handles()
    driver = triton.runtime.driver.active
    properties = driver.utils.get_device_properties(driver.get_current_device())
    assert properties["max_shared_mem"] // compiled.metadata.shared > 0
    assert properties["max_num_regs"] // compiled.n_regs > 0
    compiled[(3, 1, 1)](x, 2, 4, 1, 4)
    assert x.item() == 12
    assert driver.get_current_target().backend == "cuda"


def test_benchmarks_run_once():
    calls = []
    assert triton.testing.do_bench(lambda: calls.append(1), quantiles=[0.5, 0.2]) == [1.0, 1.0]
    assert calls == [1]


def test_the_callers_torch_modes_see_nothing_of_a_launch():
    @triton.jit
    def kernel(x):
        tl.store(x, tl.erf(tl.load(x)))

    class Forbid(TorchFunctionMode):
        def __torch_function__(self, function, *_, **__):
            raise AssertionError(function)

    x = torch.ones(1)
    with Forbid():
        kernel[(1,)](x)
    assert x.item() == pytest.approx(0.8427008)


def test_installing_is_light():
    script = """
import sys, threading
from kernvet.backends import triton as interpreter
interpreter.install()
print(interpreter.hooks._failures, {"torch._dynamo", "scipy"} & set(sys.modules), threading.active_count())
"""
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[] set() 1"
