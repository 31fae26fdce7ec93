"""Another kernel as the reference."""

import importlib
import subprocess
import sysconfig

import pytest
import torch
import triton
import triton.language as tl

import kernvet as kv


@triton.jit
def scale(x, y, factor):
    at = tl.arange(0, 256)
    tl.store(y + at, tl.load(x + at) * factor)


def version(allocate, factor):
    def call(x):
        scale[(1,)](x.contiguous(), y := allocate(x.shape), factor)
        return y

    return call


def verdict(kernel, reference, **options):
    torch.manual_seed(0)
    try:
        return kv.using(probes="values", **options).verify(kernel, reference, torch.randn(256)).verdict
    except kv.Failure as failure:
        return failure.result.verdict


KEPT, THREE = torch.zeros(256), torch.tensor([3.0])
ALLOCATIONS = {
    "empty": torch.empty,
    "zeros": torch.zeros,
    "ones": torch.ones,
    "zeroed": lambda shape: torch.empty(shape).zero_(),
    "computed": lambda shape: torch.ones(shape) * 2,
}


@pytest.mark.parametrize("allocate", ALLOCATIONS.values(), ids=ALLOCATIONS)
@pytest.mark.parametrize(("factor", "expected"), [(3.0, "pass"), (3.001, "inconclusive"), (6.0, "wrong")])
def test_equal_bits_pass_whatever_the_allocation(allocate, factor, expected):
    assert verdict(version(allocate, factor), version(allocate, 3.0)) == expected


@pytest.mark.parametrize(("factor", "expected"), [(3.0, "pass"), (3.001, "inconclusive"), (6.0, "wrong")])
def test_a_kernel_is_noticed_where_its_buffer_holds_its_last_answer(factor, expected):
    keeping = version(lambda shape: KEPT, 3.0)
    assert verdict(version(torch.zeros, factor), lambda x: keeping(x).clone()) == expected


@pytest.mark.parametrize("allocate", [torch.empty, lambda shape: KEPT], ids=["empty", "kept"])
def test_so_is_an_extension(allocate, root, tmp_path, monkeypatch):
    source, include = root / "tests/assertions/suite/native.c", sysconfig.get_path("include")
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{include}", source, "-o", tmp_path / "native.so"], check=True)
    monkeypatch.syspath_prepend(tmp_path)
    native = importlib.import_module("native")

    def old(x):
        x, y = x.clone(), allocate(x.shape)
        native.scale(x.untyped_storage().data_ptr(), y.untyped_storage().data_ptr(), 256, 3.0)
        return y.clone()

    def beside(x):
        native.scale(0, 0, 0, 3.0)  # as a library's function that makes a constant
        return x * THREE

    assert {verdict(version(torch.zeros, 3.001), old) for _ in range(10)} == {"inconclusive"}
    assert verdict(version(torch.zeros, 3.001), beside) == "wrong"


@pytest.mark.parametrize(("returns", "idle"), [(torch.sum, "inconclusive"), (lambda x: None, "wrong")])
def test_an_argument_that_holds_its_answer_is_still_judged(returns, idle):
    def old(x, out):
        scale[(1,)](x, out, 3.0)
        return returns(x)

    x = torch.randn(256, generator=torch.Generator().manual_seed(0))
    assert kv.using(probes="given").verify(old, old, x, x * 3).verdict == "pass"
    with pytest.raises(kv.Failure) as raised:
        kv.using(probes="given").verify(lambda x, out: returns(x), old, x, x * 3)
    assert raised.value.result.verdict == idle


@triton.jit
def appended(x, cache, y, factor):
    at = tl.arange(0, 256)
    tl.store(cache + 256 + at, new := tl.load(x + at))
    tl.store(y + at, tl.sigmoid(tl.load(cache + at) * factor) + new)


def test_the_rest_of_such_an_argument_keeps_its_values():
    def decode(factor):
        def call(x, cache):
            appended[(1,)](x, cache, y := torch.empty_like(x), factor)
            return y

        return call

    x, cache = torch.randn(256), torch.randn(512)
    decode(1.0)(x, cache)
    assert kv.using(probes="given").verify(decode(1.0), decode(1.0), x, cache).verdict == "pass"
    with pytest.raises(kv.Failure, match="WRONG"):
        kv.using(probes="given").verify(decode(4.0), decode(1.0), x, cache)


@pytest.mark.parametrize(
    ("new", "old", "expected"), [(3.001, 3.0, "wrong"), (3.0, 3.001, "pass"), (3.001, 3.001, "pass")]
)
def test_a_reference_in_torch_judges_what_differs(new, old, expected):
    assert verdict(version(torch.zeros, new), version(torch.zeros, old), envelope=lambda x: 3 * x) == expected


def by_rows(dtype, function):
    def call(x):
        (y := torch.empty(len(x), dtype=dtype)).numpy()[:] = function(x.numpy())
        return y

    return call


def centred(x):
    return x - x.mean(1, keepdims=True)


@pytest.mark.parametrize(
    ("dtype", "new", "old", "expected"),
    [
        (torch.float32, lambda x: centred(x).cumsum(1)[:, -1], lambda x: centred(x).sum(1), "inconclusive"),
        (torch.int64, lambda x: x.shape[1] - 1 - x[:, ::-1].argmax(1), lambda x: x.argmax(1), "inconclusive"),
        (torch.int64, lambda x: x.argmin(1), lambda x: x.argmax(1), "wrong"),
    ],
)
def test_a_difference_at_a_tie_or_where_all_cancels_is_no_evidence(dtype, new, old, expected):
    x = torch.randn(16, 500, generator=torch.Generator().manual_seed(0))
    x[3] = 0
    with pytest.raises(kv.Failure) as raised:
        kv.using(probes="given").verify(by_rows(dtype, new), by_rows(dtype, old), x)
    assert raised.value.result.verdict == expected
