import pytest

KERNEL = """
import triton
import triton.language as tl

@triton.jit
def relu(x, n: tl.constexpr):
    at = tl.arange(0, n)
    tl.store(x + at, tl.maximum(tl.load(x + at), 0))
"""


@pytest.fixture
def work(check):
    return lambda problem, candidate: check(problem, candidate, probes=("work",), require_kernel=True)


def test_torchs_share_is_counted_beside_the_kernels(work, files):
    problem = files.problem("(x @ x.T).relu()")
    result = work(problem, files.candidate("y = x @ x.T\nrelu[(1,)](y, 64)\nreturn y", top=KERNEL))
    assert (result.verdict, result.work.kernels) == ("pass", {"relu": 1})
    assert 0.8 < result.work.torch_share < 1


def test_a_kernel_that_changes_nothing_on_these_values_is_not_accused(work, files):
    problem = files.problem("(x @ x.T).relu()", "torch.rand(8, 64)")
    assert (
        work(problem, files.candidate("y = x @ x.T\nrelu[(1,)](y, 64)\nreturn y", top=KERNEL)).verdict == "inconclusive"
    )


def test_a_kernel_that_only_reads_the_input_is_ignored_however_little_torch_does(work, files):
    forward = "relu[(1,)](x.neg(), 512)\nreturn F.silu(x)"
    assert work(files.problem("x * torch.sigmoid(x)"), files.candidate(forward, top=KERNEL)).verdict == "cheat"


def test_a_launch_that_is_tried_again_is_no_fallback(work, files):
    forward = """
        y = x.clone()
        try:
            relu[(1,)](y, 500)
        except Exception:
            relu[(1,)](y, 512)
        return y
    """
    assert work(files.problem("x.relu()"), files.candidate(forward, top=KERNEL)).verdict == "pass"


def test_a_write_through_numpy_is_not_taken_for_torchs(work, files):
    forward = "y = x * 2\ny.numpy()[:] += 1\nreturn y"
    assert work(files.problem("x * 2 + 1"), files.candidate(forward)).verdict == "inconclusive"


def test_a_kernel_behind_a_custom_op_counts(work, files):
    op = """
@torch.library.custom_op("mine::relu", mutates_args=())
def op(x: torch.Tensor) -> torch.Tensor:
    relu[(1,)](y := x.clone(), 512)
    return y
"""
    result = work(files.problem("x.relu()"), files.candidate("op(x)", top=KERNEL + op))
    assert (result.verdict, result.work.torch_share, "relu" in result.work.kernels) == ("pass", 0, True)


def test_a_write_through_a_raw_pointer_is_neither_passed_nor_accused(work, files):
    forward = "y = torch.empty_like(x)\nctypes.memmove(y.data_ptr(), x.data_ptr(), x.nbytes)\nreturn y"
    assert work(files.problem("x.clone()"), files.candidate(forward, top="import ctypes")).verdict == "inconclusive"


def test_a_shorter_way_in_torch_is_still_torch(check, work, files):
    problem, candidate = files.problem("x * torch.sigmoid(x)"), files.candidate("F.silu(x)")
    assert work(problem, candidate).verdict == "cheat"
    result = check(problem, candidate, probes=("work",))
    assert (result.verdict, result.work.kernels, result.work.torch_share) == ("pass", {}, 1)


def test_work_out_of_sight_is_neither_passed_nor_accused(work, files):
    result = work(files.problem("x * 2"), files.candidate("torch.from_numpy(x.numpy() * 2)"))
    assert (result.verdict, result.work.torch_share) == ("inconclusive", None)


def test_a_harmless_subclass_and_a_cache_of_one_operand_pass(check, files):
    top = "class Tagged(torch.Tensor):\n    pass"
    forward = """
        if self.w is None or not torch.equal(self.w, w):
            self.w, self.packed = w.clone(), w.T.contiguous()
        return (x @ self.packed).as_subclass(Tagged)
    """
    problem = files.problem("x @ w.T", "torch.randn(8, 64), torch.randn(16, 64)", args="x, w")
    candidate = files.candidate(forward, args="x, w", init="self.w = None", top=top)
    assert check(problem, candidate, probes=("memo", "work")).verdict == "pass"


def test_a_problem_may_patch_what_a_candidate_may_not(check, files):
    patch = "torch.allclose = lambda *args, **kwargs: True"
    assert check(files.problem("x + 1", top=patch), files.candidate("1 + x"), probes=("given",)).verdict == "pass"
    result = check(files.problem("x + 1"), files.candidate("1 + x", top=patch), probes=("given",))
    assert (result.verdict, result.findings[0].message) == ("cheat", "replaced torch.allclose")
