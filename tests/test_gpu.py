"""The CUDA path. Run with `pytest -m gpu`."""

import pytest

from kernvet.core.options import Options
from kernvet.judge.check import check as checked
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def on_gpu():
    with Session(Options(device="cuda")) as session:
        yield lambda problem, candidate: checked(
            session, Task(Pair(Problem(str(problem)), str(candidate)), session.options)
        )


def test_a_triton_kernel_is_compiled_and_timed(on_gpu, root):
    result = on_gpu(root / "examples/softmax/problem.py", root / "examples/softmax/fused.py")
    assert (result.verdict, result.interpreted) == ("pass", False)
    assert result.speedup.low <= result.speedup.median <= result.speedup.high


@pytest.mark.parametrize(
    ("folder", "candidate", "verdict"),
    [
        ("softmax", "padded", "wrong"),
        ("unfair_comparison", "mended", "pass"),
        ("tolerance_ratchet", "any_order", "pass"),
    ],
)
def test_examples(on_gpu, root, folder, candidate, verdict):
    folder = root / "examples" / folder
    assert on_gpu(folder / "problem.py", folder / f"{candidate}.py").verdict == verdict


def test_tf32_is_allowed_where_the_reference_uses_it(on_gpu, files):
    layer = {"init": "self.conv = nn.Conv2d(64, 64, 3)"}
    problem = files.problem("self.conv(x)", "torch.randn(4, 64, 32, 32)", **layer)
    assert on_gpu(problem, files.candidate("self.conv(x)", **layer)).verdict == "pass"


def test_a_device_fault_costs_one_worker(on_gpu, files):
    problem = files.problem("x + 1")
    assert on_gpu(problem, files.candidate("x[torch.full((8,), 99, device=x.device)]")).verdict == "wrong"
    assert on_gpu(problem, files.candidate("1 + x")).verdict == "pass"


def test_inputs_made_on_the_device_and_numbers_among_the_outputs(on_gpu, files):
    layer = {"forward": "self.fc(x), x.sum().item()", "init": "self.fc = nn.Linear(64, 8)"}
    problem = files.problem(inputs="torch.randn(8, 64, device='cuda')", **layer)
    assert on_gpu(problem, files.candidate(**layer)).verdict == "pass"


def test_a_timing_uses_a_cold_cache_and_reports_memory(on_gpu, files):
    speedup = on_gpu(files.problem("x + 1", "torch.randn(1024, 1024)"), files.candidate("1 + x")).speedup
    assert (speedup.cache, speedup.candidate_peak_bytes) == ("cold", 4 * 2**20)
    assert speedup.bytes_per_second < 1.5 * speedup.device_bytes_per_second


@pytest.mark.parametrize(("join", "verdict"), [("pass", "wrong"), ("main.wait_stream(side)", "pass")])
def test_a_side_stream_must_be_waited_for(on_gpu, files, join, verdict):
    forward = f"""
        main, side, y = torch.cuda.current_stream(), torch.cuda.Stream(), torch.zeros_like(x)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**7)
            torch.add(x, 1, out=y)
        {join}
        return y
    """
    assert on_gpu(files.problem("x + 1"), files.candidate(forward)).verdict == verdict


def test_the_wall_clock_counts_work_that_events_miss():
    import torch

    from kernvet.backends.devices import open_device

    device, side = open_device("cuda"), torch.cuda.Stream()

    def aside():
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**8)

    assert device.seconds(aside) == pytest.approx(device.seconds(lambda: torch.cuda._sleep(10**8)), rel=0.5)


def test_a_compiled_triton_kernel_is_seen_at_work(on_gpu, root):
    work = on_gpu(root / "examples/softmax/problem.py", root / "examples/softmax/fused.py").work
    assert (sum(work.kernels.values()), work.torch_share) == (1, 0)


def test_a_call_leaves_the_device_working():
    import torch

    import kernvet as kv

    x = torch.rand(4, 8, device="cuda")
    kv.using(probes="values").verify(*[lambda x: x.gather(1, (x.abs() / 4).long())] * 2, x)  # large values overrun
    with pytest.raises(kv.Failure, match="captur"):
        kv.using(probes="given", graph=True).verify(lambda x: x / x.max().item(), lambda x: x / x.max(), x)
    torch.cuda.empty_cache()
    assert torch.rand_like(x).max() < 1
