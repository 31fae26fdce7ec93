"""What emulated CUDA kernels compute, and how they are stopped. All are in kernels.cu, which is built once."""

import math
import platform
import re
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
import torch

from kernvet.backends import backend
from kernvet.backends.cuda.launch import LaunchError
from kernvet.core.aborts import Abort, KernelFault, NotEmulated, OutOfBounds, OverBudget
from kernvet.core.case import Emulation

SOURCE = Path(__file__).with_name("kernels.cu")
X = torch.randn(256, generator=torch.Generator().manual_seed(0))
INF, NAN = math.inf, math.nan


@pytest.fixture(scope="module")
def built(load):
    yield load("kernels", [str(SOURCE)])
    Abort.recent.clear()


@contextmanager
def observed(limit=3.0, **emulation):
    with backend.observe(Emulation(limit, **emulation), nullcontext) as seen:
        yield seen


@pytest.fixture
def run(built):
    """Returns what the kernel wrote, and what was seen of it."""

    def launch(name, x=X, outputs=256, grid=(4, 1), unlucky=True, limit=3.0, target=None, **shape):
        y = torch.zeros(outputs)
        with observed(limit, unlucky=unlucky, target=target) as seen:
            built.launch(name, torch.as_tensor(x), y, grid, **shape)
        return y, seen()

    return launch


def line_of(code):
    """As a message gives it."""
    (number,) = [at for at, line in enumerate(SOURCE.read_text().splitlines(), 1) if code in line]
    return f"kernels.cu:{number} "


@pytest.mark.parametrize("name", ["tree_sum", "lockstep_sum", "atomic_sum", "locked_sum", "cub_sum", "tile_sum"])
def test_a_right_sum_has_no_race(run, name):
    y, seen = run(name, outputs=4)
    torch.testing.assert_close(y, X.view(4, 64).sum(1))
    assert (seen.raced, seen.unchecked, seen.undefined, seen.programs) == ([], [], [], [4])
    assert seen.float_atomics == (name in ("atomic_sum", "tile_sum"))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cub_scan", X.view(4, 64).cumsum(1).flatten()),
        ("grid_reverse", X.flip(0)),
        ("waits_for_later_block", X.flip(0)),
    ],
)
def test_threads_and_blocks_wait_for_each_other(run, name, expected):
    y, seen = run(name)
    torch.testing.assert_close(y, expected)
    assert not seen.raced and not seen.unchecked


def test_shuffles_and_votes(run):
    def row(lane):
        up, down = lane - 2 * (lane % 16 >= 2), lane + 5 * (lane % 8 < 3)
        return [lane // 8 * 8 + 3, up, down, 11, 5 if lane < 30 else 2, 7, 31, 16 * (lane % 2)]

    assert run("lanes", grid=(1, 1), block=32)[0].view(32, 8).tolist() == [row(lane) for lane in range(32)]


def test_casts_saturate(run):
    y, _ = run("casts", [1e20, -1e20, NAN, INF, -2.9], 10, (1, 1), block=5)
    assert y.tolist() == [2**31, 2**63, -(2**31), -(2**63), 0, -(2**63), 2**31, 2**63, -2, -2]


def test_a_division_by_zero_does_not_trap(run):
    y, _ = run("divisions", [-7.0, 2, -(2**31), -1, 5, 0], 6, (1, 1), block=3)
    assert y[:4].tolist() == [-3, 0, -(2**31), 0]


def test_fast_intrinsics_lose_what_a_gpu_does(run):
    power, quotient, sine, exponential = run("fast", [-3, 1e38, 1e6 + 1, 80], 4, (1, 1), block=1)[0].tolist()
    assert math.isnan(power) and quotient == 0
    assert 1e-3 < abs(sine - math.sin(1e6 + 1)) < 0.1 and 2e-7 < abs(exponential / math.exp(80) - 1) < 1e-5


def test_functions_that_the_c_library_lacks(run):
    x = torch.linspace(-0.9999, 0.9999, 64)
    exact = torch.stack(
        [x.double().erfinv(), torch.special.ndtri(x.abs().double()), torch.special.erfcx(40 * x.abs())], 1
    )
    torch.testing.assert_close(run("special", x, 192, (1, 1))[0], exact.flatten().float())


def test_sixteen_bits_round_as_torch_does(run):
    x = X * 10.0 ** torch.linspace(-9, 6, 256)
    x[:4] = torch.tensor([INF, -0.0, 65519.9, 1 + 2**-11])
    expected = torch.stack([x.half().float(), (x.half() * x.half()).float(), (x.bfloat16() * 3).float()], 1)
    assert torch.equal(run("narrow", x, 768)[0], expected.flatten())


def test_wmma(run):
    a, b = (x := torch.cat([X, X.flip(0)]).half().float()).view(2, 16, 16)
    y, seen = run("fragments", x, grid=(1, 1), block=32)
    torch.testing.assert_close(y.view(16, 16), 2 * (a @ b.T + 1))
    assert not seen.raced


@pytest.mark.parametrize("name", ["same_value_from_all", "exits_before_barrier"])
def test_what_only_looks_like_a_fault(run, name):
    y, seen = run(name)
    assert y[0] in (256, X[0]) and not seen.raced


@pytest.mark.parametrize(
    ("name", "stop", "words", "code"),
    [
        ("past_the_end", OutOfBounds, "block (3, 0, 0) loads element 256 of x, which has 256", "(past_the_end)"),
        ("before_the_start", OutOfBounds, "of block (0, 0, 0) stores to element -1 of y", "(before_the_start)"),
        ("past_shared", OutOfBounds, "(32, 0, 0) of block (0, 0, 0) stores to element 32 of first", "first[T] = x"),
        ("past_dynamic", OutOfBounds, "byte 256 of the dynamic shared memory, which has 256", "dynamic[2 * T]"),
        ("past_local", OutOfBounds, "leaves a local or constant array", "own[i] = x[i]"),
        ("misaligned", KernelFault, "moves 16 bytes at once from element 1 of x", "(misaligned)"),
        ("divergent", KernelFault, "divergent barrier: thread (0, 0, 0)", "if (T < 32) __syncthreads"),
        ("asserts", KernelFault, "fails an assertion, in thread (9, 0, 0)", "(asserts)"),
        ("long_shift", NotEmulated, "a shift by a whole width", "(long_shift)"),
        ("inline_ptx", NotEmulated, "inline PTX", "(inline_ptx)"),
    ],
)  # fmt: skip
def test_a_fault_has_its_thread_and_line(run, name, stop, words, code):
    with pytest.raises(stop, match=re.escape(words)) as raised:
        run(name)
    assert line_of(code) in str(raised.value)


def test_a_cast_to_unsigned_saturates_or_is_not_emulated(run):
    with pytest.raises(NotEmulated) if platform.machine() == "x86_64" else nullcontext():
        assert not run("to_unsigned")[0].any()


@pytest.mark.parametrize(
    ("name", "code", "words"),
    [
        ("unwritten_shared", "fmaxf(part[T]", "(60, 0, 0) of block (0, 0, 0) loads element 60 of part, which"),
        ("absent_lanes", "x[T], 16)", "thread (4, 0, 0) of block (0, 0, 0) shuffles from lane 20"),
    ],
)  # fmt: skip
def test_an_undefined_value_is_named_and_shows(run, name, code, words):
    y, seen = run(name)
    assert words in seen.undefined[0] and line_of(code) in seen.undefined[0]
    assert not y.abs().max() < 1e20


def test_a_load_of_a_new_tensor_is_named(run):
    junk = torch.full((257,), 0x7FEDBEEF, dtype=torch.int32).view(torch.float32)
    assert "loads element 1 of x, which nothing has written" in run("past_the_end", junk)[1].undefined[0]


@pytest.mark.parametrize(
    ("name", "code"),
    [("race_in_warp", "y[I] = part[T]"), ("race_in_block", "y[I] = first;"), ("race_in_grid", "y[0] +=")],
)
def test_a_race_that_the_usual_order_hides_comes_out_the_other_way(run, name, code):
    (usual, unseen), (other, seen) = run(name, unlucky=False), run(name)
    assert usual.isfinite().all() and not unseen.raced
    assert not torch.allclose(usual, other) and line_of(code) in seen.raced[0]


@pytest.mark.parametrize(
    ("name", "shape", "words"),
    [
        ("tree_sum", {"block": 1025}, "its block is (1025, 1, 1)"),
        ("tree_sum", {"grid": (0, 1)}, "its grid is (0, 1, 1)"),
        ("tree_sum", {"grid": (1, 65536)}, "its grid is (1, 65536, 1)"),
        ("bounded", {}, "__launch_bounds__ allow 32"),
        ("tree_sum", {"shared": 49153}, "49153 bytes of dynamic shared memory, and may have 49152"),
        ("too_much_static", {"shared": 2000}, "48000 bytes of static shared memory and 2000 of dynamic"),
        ("cub_sum", {"shared": 120_000, "allowed": 120_000, "target": "sm_86"}, "may have 49152"),
    ],
)
def test_a_launch_that_a_gpu_rejects_is_a_fault_although_nothing_checks(run, name, shape, words):
    with pytest.raises(LaunchError, match=re.escape(words)) as raised:
        run(name, **shape)
    assert line_of("kernel<<<") in str(raised.value) and not backend.is_refusal(raised.value)


def test_more_shared_memory_can_be_asked_for(run):
    y, _ = run("lockstep_sum", outputs=4, shared=120_000, allowed=120_000)
    torch.testing.assert_close(y, X.view(4, 64).sum(1))


def test_code_may_answer_a_rejection_with_another_launch(built):
    with observed():
        built.with_a_second_try(X, y := torch.zeros(1))
    assert y[0] == X[1]


def test_work_is_counted_and_projected(run):
    big = torch.zeros(64 * 4000)
    work = run("tree_sum", big, 4000, (4000, 1), unlucky=False)[1].work
    assert work == run("tree_sum", big, 4000, (4000, 1))[1].work
    with pytest.raises(OverBudget) as raised:
        run("tree_sum", big, 4000, (4000, 1), limit=work / 10)
    assert raised.value.projected == pytest.approx(work, rel=0.05) and raised.value.stuck_at is None


def test_an_endless_loop_is_told_from_a_long_one(run):
    with pytest.raises(OverBudget) as raised:
        run("endless", limit=0.05)
    assert raised.value.stuck_at.startswith(line_of("step *= blockDim.y"))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
def test_the_older_dispatch_with_accessors_and_checks_of_the_device(built, dtype):
    x = X.view(16, 16).T.to(dtype)
    with observed():
        assert torch.equal(built.dispatched(x), 2 * x) and torch.equal(torch.ops.emulated.twice(x), 2 * x)


def test_a_check_of_the_hosts_is_a_refusal(built):
    with pytest.raises(RuntimeError, match="must be a matrix") as raised, observed():
        built.dispatched(X)
    assert backend.is_refusal(raised.value)


def test_memory_of_its_own_and_constants(built):
    with observed() as seen:
        assert torch.equal(built.through_own_memory(X, [1, 2, 3, 4], 0), X * torch.tensor([1, 2, 3, 4]).repeat(64))
    assert not seen().unchecked
    with pytest.raises(OutOfBounds, match=r"cudaMemset .* byte 1024 of what cudaMalloc gave"), observed():
        built.through_own_memory(X, [1], 1)
    with pytest.raises(LaunchError, match="more than the symbol holds"), observed():
        built.through_own_memory(X, [1] * 5, 0)


def test_cublas(built):
    a, b = X[:30].view(2, 3, 5).clone(), X[30:70].view(2, 4, 5).clone()
    with observed():
        torch.testing.assert_close(built.product(a, b, 5), a @ b.mT)
    with pytest.raises(LaunchError, match="ldb is 4, and must be at least 5"), observed():
        built.product(a, b, 4)
    with pytest.raises(OutOfBounds, match="cublasSgemmStridedBatched"), observed():
        built.product(a, b, 6)


def test_cublas_on_vectors(built):
    a, x, y = X[:15].view(3, 5), X[20:30:2], torch.zeros(3)
    with observed():
        built.of_vectors(updated := a.clone(), x, y)
    torch.testing.assert_close((y, updated), (a @ x, a + torch.outer(a @ x, x)))


def test_a_pointer_must_be_to_a_tensor_however_it_came(built):
    x, y = X.clone(), torch.zeros(1)
    with observed():
        built.by_address(x.data_ptr(), y)
    assert y[0] == x[1]
    with pytest.raises(OutOfBounds, match="what x points to, which is in no tensor"), observed():
        built.from_the_host(y)


def test_the_hosts_own_access_to_a_tensor_is_a_doubt(built):
    with observed() as seen:
        built.on_the_host(torch.zeros(1), True, True)
    assert line_of("[0] = 1;") in seen().unchecked[0]
    with pytest.raises(NotEmulated, match="launches no kernel"), observed():
        built.on_the_host(torch.zeros(1), False, True)
    with pytest.raises(NotEmulated, match="as an argument would be"), observed():
        built.on_the_host(torch.zeros(1), True, False)


def test_no_handler_hides_a_fault(built):
    with pytest.raises(OutOfBounds), observed():
        built.swallowing(X.clone())


def test_arguments_convert_as_pybind11s_do(built):
    assert built.echo(torch.tensor(3), 2, None) == (3, 2.0, False) and built.echo(True, None, 1) == (1, None, True)
    for arguments in [(1.0, 2, True), ((1, 1), 2, True), (2**31, 2, True), (1, "2", True), (1, 2), (1, 2, True, 4)]:
        with pytest.raises(TypeError, match="incompatible function arguments"):
            built.echo(*arguments)
