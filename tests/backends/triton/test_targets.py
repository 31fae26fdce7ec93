"""Compiling for a GPU that is not there."""

import contextlib
import os
import sys
import time

import pytest
import torch
import triton
import triton.language as tl

from kernvet.backends import compilers
from kernvet.backends.triton import compiler, metered
from kernvet.backends.triton.errors import KernelCompileError
from kernvet.core.options import as_flag, options_of
from kernvet.core.result import BadInput
from kernvet.core.targets import TARGETS


@pytest.fixture(autouse=True)
def _no_remembered_binaries(monkeypatch, tmp_path):
    monkeypatch.setattr(compiler, "cache_folder", lambda _: tmp_path)


@triton.jit
def double(value):
    return value * 2


@triton.jit
def apply(x, n, function):
    tl.store(x, function(tl.load(x)) + n)


@triton.jit
def square(x, M: tl.constexpr, K: tl.constexpr):
    tile = tl.load(x + tl.arange(0, M)[:, None] * K + tl.arange(0, K))
    other = tl.load(x + tl.arange(0, K)[:, None] * M + tl.arange(0, M))
    tl.store(x, tl.sum(tl.dot(tile, other)))


def run(kernel, target, *args, **kwargs):
    with metered(None, compile_first=True, target=target) as meter:
        kernel[(1,)](torch.zeros(2**16), *args, **kwargs)
    return meter


@pytest.mark.parametrize("target", TARGETS)
def test_every_known_target_compiles(target):
    meter = run(apply, target, 3, double)
    assert meter.unchecked == []
    assert meter.compiled == [f"apply: 0 B of {TARGETS[target] // 1024} KiB shared memory"]


def test_an_unknown_target_is_refused():
    with pytest.raises(BadInput, match="sm_90"):
        options_of({"target": "sm_9"}, as_flag, ())


def test_each_variant_is_compiled_once_in_its_own_phase_and_costs_no_work(monkeypatch):
    phases, x = [], torch.zeros(1)
    monkeypatch.setattr(compilers, "_phases", [lambda: contextlib.nullcontext(phases.append(1))])
    meters = []
    for options in ({}, {"compile_first": True}, {"target": "sm_90"}):
        with metered(None, **options) as meter:
            for n in (3, 5, 16, 1):
                apply[(1,)](x, n, double)
        meters.append(meter)
    assert [len(meter.compiled) for meter in meters] == [0, 2, 3]
    assert len(phases) == 5
    assert len({meter.work for meter in meters}) == 1


def test_shared_memory_is_held_to_the_targets_limit():
    assert run(square, "sm_90", 32, 512).compiled == ["square: 128 KiB of 227 KiB shared memory"]
    with pytest.raises(KernelCompileError, match=r"sm_89: it needs 128 KiB of shared memory, and the limit is 99 KiB"):
        run(square, "sm_89", 32, 512)


def test_threads_are_counted_in_the_targets_warps():
    run(apply, "sm_90", 3, double, num_warps=32)
    with pytest.raises(KernelCompileError, match="2048 threads"):
        run(apply, "gfx942", 3, double, num_warps=32)


def test_an_autotuner_fails_only_if_nothing_fits():
    large, small = triton.Config({"K": 512}), triton.Config({"K": 16})
    assert "K=16" in run(triton.autotune([large, small], [])(square), "sm_89", 32).chosen[0]
    with pytest.raises(KernelCompileError, match="does not fit"):
        run(triton.autotune([large, triton.Config({"K": 1024})], [])(square), "sm_89", 32)


def test_an_autotuner_does_not_catch_other_rejections():
    kernel = triton.autotune([triton.Config({"K": 48}), triton.Config({"K": 16})], [])(square)
    with pytest.raises(KernelCompileError, match="power of 2"):
        run(kernel, "sm_90", 16)


def test_what_one_target_lacks_is_rejected_only_there():
    @triton.jit
    def narrow(x):
        tl.store(x, tl.load(x).to(tl.float8e4nv).to(tl.float32))

    run(narrow, "sm_90")
    with pytest.raises(KernelCompileError, match=r"does not compile for sm_80: .*fp8e4nv"):
        run(narrow, "sm_80")


def test_the_assemblers_refusal_is_quoted():
    @triton.jit
    def kernel(x):
        tl.store(x, tl.inline_asm_elementwise("nosuch.b32 $0, $1;", "=r,r", [tl.load(x)], tl.float32, True, 1))

    with pytest.raises(KernelCompileError, match=r"ptxas: .*nosuch"):
        run(kernel, "sm_90")


def test_host_code_sees_the_target():
    driver = triton.runtime.driver.active
    with metered(None, target="gfx942"):
        assert driver.get_current_target().backend == "hip"
        assert driver.utils.get_device_properties(0)["max_shared_mem"] == 65536
    assert run(apply, "gfx942", 3, double, waves_per_eu=2).compiled


@pytest.mark.parametrize(
    ("failure", "why"),
    [
        (lambda *_: os._exit(7), "status 7"),
        (lambda *_: time.sleep(5), "more than 1 s"),
        (lambda *_: open("/no/ptxas").close(), "FileNotFoundError"),
    ],
)
def test_a_failure_of_our_own_is_not_the_kernels(monkeypatch, failure, why):
    monkeypatch.setattr(compiler, "_lower", failure)
    monkeypatch.setattr(compiler, "PATIENCE_SECONDS", 1 if "1 s" in why else 60)
    meter = run(apply, "sm_90", 3, double)
    assert meter.launches
    assert not meter.compiled
    assert why in meter.unchecked[0]


def test_a_binary_is_remembered_on_disk(monkeypatch):
    first = run(square, "sm_90", 16, 16)
    compiler._known.clear()
    monkeypatch.setattr(compiler, "_lower", None)
    assert run(square, "sm_90", 16, 16).compiled == first.compiled


def test_another_vendors_kernel_is_not_held_to_this_compiler(monkeypatch):
    @triton.jit
    def kernel(x):
        for _ in range(2):
            break

    monkeypatch.setitem(sys.modules, "torch_npu", object())
    assert "torch_npu" in run(kernel, None).unchecked[0]
