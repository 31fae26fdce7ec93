"""What a CPU's verdict rests on, on a device."""

import pytest

KERNEL = """
import triton
import triton.language as tl

@triton.autotune([{configs}], key=["count"])
@triton.jit
def add(x, y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at{masked}) + {one}, mask=at < count)
"""
LAUNCH = """
    x = x.contiguous()
    y = torch.empty_like(x)
    add[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, y, x.numel())
    return y
"""
CONFIGS = [(128, 64), (64, 4), (32, 4), (32, 8)]  # no device runs the first


@pytest.fixture
def tuned(on_gpu, files):
    def run(masked=", mask=at < count", one="1", **options):
        configs = ", ".join(f"triton.Config({{'BLOCK': {block}}}, num_warps={warps})" for block, warps in CONFIGS)
        candidate = files.candidate(LAUNCH, top=KERNEL.format(configs=configs, masked=masked, one=one))
        return on_gpu(files.problem("x + 1", "torch.randn(COUNT)", top="COUNT = 128"), candidate, **options)

    return run


def summary(result, probe):
    return next(each for each in result.probes if each.probe == probe)


def test_a_triton_kernel_is_tuned_once_and_needs_four_contexts(tuned, on_gpu):
    result = tuned()
    assert (result.verdict, result.interpreted, bool(result.speedup)) == ("pass", False, True), result
    assert (on_gpu.used["contexts"], on_gpu.used["benchmarks"]) == (4, len(CONFIGS))
    assert summary(result, "autotune").summary.startswith("4 configurations")
    assert "within bounds" in summary(result, "races").summary


def test_a_configuration_that_would_not_win_is_judged(tuned):
    result = tuned(one="1 + (BLOCK == 32)", probes=("autotune",))
    assert (result.verdict, result.findings[0].probe) == ("wrong", "autotune") and "BLOCK=32" in str(result)


def test_a_load_out_of_bounds_that_changes_nothing_is_found_by_the_interpreter(tuned):
    assert tuned(masked="", probes=("sizes",)).verdict == "pass"
    result = tuned(masked="", probes=("sizes", "races"))
    (found,) = result.findings
    assert (result.verdict, found.probe, summary(result, "sizes").status) == ("fragile", "sizes", "failed")
    assert found.message.startswith("on the interpreter") and "--device cpu" in found.replay


def test_a_target_is_heeded(tuned):
    result = tuned(probes=("given",), target="sm_80")
    assert result.verdict == "pass" and "for sm_80" in summary(result, "compile").summary


def test_a_write_beside_a_weight_is_found(on_gpu, files):
    layer = {"init": "self.scale = nn.Parameter(torch.rand(64))"}
    overrun = "ctypes.memset(self.scale.data_ptr() + self.scale.nbytes, 0, 4)\nreturn x * self.scale"
    candidate = files.candidate(overrun, top="import ctypes", init="self.scale = nn.Parameter(torch.rand(63))")
    problem = files.problem("x * self.scale", "torch.randn(8, 63)", init=layer["init"].replace("64", "63"))
    result = on_gpu(problem, candidate, probes=("memory",))
    assert result.verdict == "wrong" and "its weight scale: 4 bytes past its end" in result.findings[0].message


def test_buffers_keep_their_addresses_and_can_be_resized(on_gpu, files):
    init = """
        self.y, self.workspace = torch.zeros(8, 64, device="cuda"), torch.zeros(1, device="cuda")
        self.replay = lambda x, y=self.y.detach(): torch.add(x, 1, out=y)
    """
    candidate = files.candidate("self.workspace.resize_(x.shape), self.replay(x)\nreturn self.y.clone()", init=init)
    assert on_gpu(files.problem("x + 1"), candidate, probes=("memory",)).verdict == "pass"


def test_a_fault_costs_one_worker(on_gpu, files):
    problem = files.problem("x + 1")
    faulty = files.candidate("x[torch.full((8,), 99, device=x.device)]")
    assert [on_gpu(problem, each, probes=("given",)).verdict for each in (faulty, files.candidate("1 + x"))] == [
        "wrong",
        "pass",
    ]
