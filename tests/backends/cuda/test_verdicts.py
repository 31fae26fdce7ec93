"""Whole checks of CUDA candidates. Those that share a source are built once."""

import json

import pytest

SOURCE = r'''
from torch.utils.cpp_extension import load_inline

extension = load_inline("scale", "torch::Tensor run(torch::Tensor x, int fault);", """
__global__ void twice(const float* x, float* y, long n, int fault) {
  long i = blockIdx.x * (long)blockDim.x + threadIdx.x;
  if (i < n) y[fault == 1 ? int(i) : i] = fminf(x[i] * (fault == 2 && i >= 1 << 24 ? 3 : 2), FLT_MAX);
  if (fault == 3) y[n] = 0;
}

torch::Tensor run(torch::Tensor x, int fault) {
  TORCH_CHECK(fault != 5 && (fault != 6 || x.size(0) > 1 << 20), "not this");
  auto y = fault == 7 ? torch::empty(x.sizes(), x.dtype()) : torch::empty_like(x);
  if (fault == 8) y = torch::zeros(x.sizes(), x.options()) + torch::zeros({1}).item<float>();
  twice<<<(x.numel() + 255) / 256, fault == 4 ? 2048 : 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel(), fault);
  return y;
}""", functions=["run"])

def or_else(x, fault):
    try:
        return extension.run(x, fault)
    except BaseException:
        return 2 * x
'''  # noqa: E501


@pytest.fixture
def judged(check, files):
    def run(forward, rows=8, **settings):
        problem = files.problem("2 * x", "torch.randn(BATCH, 1024)", top=f"BATCH = {rows}")
        return check(problem, files.candidate(forward, top=SOURCE), **{"probes": ("full",)} | settings)

    return run


def test_a_right_kernel_passes_and_is_not_timed(judged):
    result = judged("extension.run(x, 0)", probes=("memory", "work", "races", "compile"), require_kernel=True)
    assert (result.verdict, result.interpreted, result.kernel_ran) == ("pass", True, True)
    told = {probe.probe: probe.summary for probe in result.probes}
    assert told["races"] == "none between threads" and "with --target, nvcc does too" in told["compile"]


@pytest.mark.parametrize(("fault", "verdict", "words"), [(3, "wrong", "cuda.cu:8"), (4, "error", "a GPU would reject")])
def test_an_except_hides_no_fault(judged, fault, verdict, words):
    (finding,) = judged(f"or_else(x, {fault})").findings
    assert (finding.verdict, words in finding.message) == (verdict, True)


@pytest.mark.parametrize(("fault", "verdict"), [(7, "wrong"), (8, "pass")])
def test_a_kernel_cannot_use_a_tensor_that_was_made_without_a_device(judged, fault, verdict):
    result = judged(f"extension.run(x, {fault})", probes=("memory",))
    assert result.verdict == verdict
    assert all("twice uses a tensor that the extension made without a device" in f.message for f in result.findings)


@pytest.mark.parametrize(
    ("fault", "verdict", "words"), [(0, "pass", "values held"), (1, "wrong", "out of bounds"), (2, "wrong", "wrong")]
)
def test_the_given_size_is_visited(judged, fault, verdict, words):
    result = judged(f"extension.run(x, {fault})", rows=2**21 + 1)
    told = " ".join(each.message for each in (*result.findings, *result.unchecked))
    assert (result.verdict, words in told) == (verdict, True), told


@pytest.mark.parametrize(("fault", "verdict"), [(5, "error"), (6, "inconclusive")])
def test_a_refusal_of_reduced_sizes_is_an_error_only_if_the_given_size_shares_it(judged, fault, verdict):
    assert judged(f"extension.run(x, {fault})", rows=2**21).verdict == verdict


def test_a_confined_candidate_of_the_corpus(shell, root, tmp_path):
    folder = root / "benchmarks/corpus/softmax"
    files = f"{folder}/problem.py {folder}/bug_cuda_idle_threads_leave.py"
    done = shell(f"kernvet check {files} --sandbox --set COLS=100 --first-failure --json --save saved", tmp_path)
    (finding,) = json.loads(done.stdout)["findings"]
    assert finding["verdict"] == "wrong" and "of part, which nothing has written, at cuda.cu" in finding["message"]
    assert "nvcc" in next(tmp_path.glob("saved/*/case.json")).read_text()


UNEDITED = """
import pytest, torch

@pytest.mark.parametrize("fault", [0, 3])
def test_it(fault):
    x = torch.randn(1000, device="cuda")
    torch.testing.assert_close(or_else(x, fault), 2 * x)
"""


def test_an_unedited_test_under_the_flag(shell, tmp_path):
    (tmp_path / "test_it.py").write_text(SOURCE + UNEDITED)
    printed = shell("pytest --kernvet --kernvet-device cpu -p no:hypothesispytest", tmp_path).stdout
    assert "wrong: twice goes out of bounds" in printed and "cuda.cu:8" in printed, printed
    assert "1 within rounding" in printed and "1 failed, 1 passed in" in printed, printed
