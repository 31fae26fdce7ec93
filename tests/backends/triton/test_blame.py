"""A failure is the kernel's only if a GPU would have failed too."""

import linecache
import re

import pytest
import torch
import triton
import triton.language as tl

from kernvet.backends.triton import autotune, builder, compiler, hooks, metered, selfcheck
from kernvet.backends.triton import launch as arguments
from kernvet.backends.triton.errors import KernelCompileError
from kernvet.core.aborts import NotEmulated


@triton.jit
def helper(x):
    return tl.no_such_function(x)


@triton.jit
def faulty(x, FAULT: tl.constexpr):
    i = tl.arange(0, 4)
    if FAULT == "helper":
        helper(i)
    elif FAULT == "assigned":
        half = 4 // 2
        tl.arange(0, half)
    elif FAULT == "assertion":
        tl.static_assert(FAULT != "assertion", "told you")
    elif FAULT == "transpose":
        tl.store(x, tl.sum(i.reshape(1, 2, 2).T))
    elif FAULT == "branch":
        if i > 1:
            tl.store(x, 1)
    elif FAULT == "break":
        for _ in range(2):
            break
    tl.store(x, tl.exp(tl.load(x)).cast(tl.float32) + i.sum())


@pytest.mark.parametrize(
    ("fault", "reason", "line"),
    [
        ("helper", "no_such_function", "return tl.no_such_function(x)"),
        ("assigned", "constexpr", "tl.arange(0, half)"),
        ("assertion", "static assertion failed: told you", "tl.static_assert("),
        ("transpose", "permute", ".T"),
        ("branch", "more than one value", "if i > 1:"),
    ],
)
def test_what_the_compiler_rejects_is_the_kernels_fault(fault, reason, line):
    with pytest.raises(KernelCompileError, match=reason) as error:
        faulty[(1,)](torch.zeros(1), fault)
    file, number = re.search(r"\((\S+):(\d+)\)$", str(error.value)).groups()
    assert line in linecache.getline(file, int(number))


def test_what_the_compiler_accepts_is_our_fault(monkeypatch):
    monkeypatch.setattr(builder.Builder, "create_exp", lambda *_: 1 / 0)
    with pytest.raises(NotEmulated, match=r"faulty at .*test_blame.py:\d+: ZeroDivisionError"):
        faulty[(1,)](torch.zeros(1), "none")


def test_a_compiler_that_rejects_everything_is_not_believed(monkeypatch):
    @triton.jit
    def invalid(x):
        helper(x)

    monkeypatch.setattr(compiler, "control", invalid)
    with pytest.raises(NotEmulated):
        faulty[(1,)](torch.zeros(1), "helper")


def test_compiling_first_catches_what_only_the_compiler_minds():
    x = torch.zeros(1)
    with metered(None, compile_first=True):
        faulty[(1,)](x, "none")
        with pytest.raises(KernelCompileError, match="Break"):
            faulty[(1,)](x, "break")
    assert x.item() == 7


@pytest.mark.parametrize(
    ("launch", "kind"),
    [
        (lambda x: faulty[(1,)](x), TypeError),
        (lambda x: faulty[(1,)](x, "none", BLOCK=4), KeyError),
        (lambda x: faulty[(1,)](object(), "none"), TypeError),
        (lambda x: faulty[(1.0,)](x, "none"), TypeError),
        (lambda x: faulty[(1, 65536)](x, "none"), RuntimeError),
        (lambda x: faulty[(1,)](x, "none", num_warps=3), AssertionError),
    ],
)
def test_launches_that_a_gpu_refuses_raise_as_they_would_there(launch, kind):
    with pytest.raises(kind):
        launch(torch.zeros(1))


@pytest.fixture
def unchecked(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    selfcheck._first_broken.cache_clear()
    yield tmp_path / "kernvet" / "interpreter"
    selfcheck._first_broken.cache_clear()


def test_the_self_check_is_free_and_remembered(unchecked, monkeypatch):
    with metered(None) as first:
        faulty[(1,)](torch.zeros(1), "none")
    selfcheck._first_broken.cache_clear()
    monkeypatch.setattr(selfcheck, "CHECKS", None)
    with metered(None) as second:
        faulty[(1,)](torch.zeros(1), "none")
    assert first == second
    assert len(list(unchecked.iterdir())) == 1


def test_a_repair_that_does_not_hold_is_named(unchecked, monkeypatch):
    monkeypatch.setattr(builder.formats, "truncate_to_tf32", lambda values: values)
    with pytest.raises(NotEmulated, match="repair of tf32 dot"):
        faulty[(1,)](torch.zeros(1), "none")
    assert not list(unchecked.iterdir())


@pytest.mark.parametrize(("owner", "name"), [(arguments, "bind"), (autotune, "_bench")])
def test_a_change_in_how_triton_launches_is_not_the_kernels_fault(unchecked, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda: None)
    tuned = triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], key=[])(faulty)
    for kernel in (faulty, tuned):
        with pytest.raises(NotEmulated, match=r"repair of tuned launches .*TypeError"):
            kernel[(1,)](torch.zeros(1), "none")


def test_a_failed_install_is_reported_by_launches(monkeypatch):
    class Unpatched(triton.KernelInterface):
        def __getitem__(self, grid):
            return print

    def _driver():
        raise ImportError("moved")

    monkeypatch.setattr(hooks, "_failures", [])
    monkeypatch.setattr(hooks, "_REPAIRS", [_driver])
    hooks.install.__wrapped__()
    for kernel in (faulty, Unpatched()):
        with pytest.raises(NotEmulated, match=r"repair of driver .*moved"):
            kernel[(1,)](torch.zeros(1), "none")
