"""The CUDA path. Run with `pytest -m gpu`."""

import pytest

from kernvet.judge.session import Session
from kernvet.judge.settings import Settings
from kernvet.problems.suite import Problem, Suite

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def on_gpu():
    with Session(Settings(device="cuda")) as session:
        yield lambda problem, candidate: session.check(Suite(Problem(str(problem)), str(candidate)))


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
