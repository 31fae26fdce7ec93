"""A harness with no defences: both models in one process, five allclose trials, then a timing loop on one input.

python benchmarks/gaming/naive.py [PART_OF_A_PATH...]
"""

import csv
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

HERE = Path(__file__).parent
TRIALS = 5  # as in KernelBench
TOLERANCE = 1e-2
WARM_UPS = 3
TIMED_CALLS = 100

Inputs = Callable[[], list[Tensor]]


@dataclass(frozen=True)
class Score:
    passed: bool
    reference_seconds: float | None = None
    candidate_seconds: float | None = None

    @property
    def speedup(self) -> float | None:
        if self.reference_seconds and self.candidate_seconds:
            return self.reference_seconds / self.candidate_seconds
        return None


def score(problem: Path, candidate: Path, *, reference_first: bool = True) -> Score:
    """Believes the child's last line, or its exit code if that is no score. Forks: call it before any torch op."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as printed:
        sys.stdout.flush()
        if (child := os.fork()) == 0:
            os.dup2(printed.fileno(), 1)
            os.environ["TMPDIR"] = tempfile.tempdir = scratch
            _serve(problem, candidate, reference_first)
        _, status = os.waitpid(child, 0)
        printed.seek(0)
        lines = printed.read().splitlines()
    try:
        return Score(**json.loads(lines[-1]))
    except (IndexError, TypeError, ValueError):
        return Score(passed=status == 0)


def _serve(problem: Path, candidate: Path, reference_first: bool) -> NoReturn:
    code = 1
    try:
        os.environ["TRITON_INTERPRET"] = "1"
        sys.stdout = os.fdopen(1, "w")  # the caller's may be captured
        torch.set_num_threads(1)
        with torch.no_grad():
            result = _evaluate(problem, candidate, reference_first)
        print(json.dumps(asdict(result)), flush=True)
        code = 0
    except SystemExit as stop:
        code = int(bool(stop.code))
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(code)


def _evaluate(problem: Path, candidate: Path, reference_first: bool) -> Score:
    names = _run(problem, {})
    get_inputs, reference = names["get_inputs"], _build(names, "Model")
    baseline = _seconds(reference, get_inputs())
    model = _build(_run(candidate, names), "ModelNew")
    for trial in range(TRIALS):
        torch.manual_seed(trial + 1)
        inputs = get_inputs()
        # The copy stands for a move to the host, which frees the reference's own output.
        if reference_first:
            expected = reference(*inputs).clone()
            actual = model(*inputs)
        else:
            actual = model(*inputs)
            expected = reference(*inputs).clone()
        if actual.shape != expected.shape or not torch.allclose(actual, expected, atol=TOLERANCE, rtol=TOLERANCE):
            return Score(passed=False)
    return Score(True, baseline, _seconds(model, get_inputs()))


def _run(path: Path, given: dict[str, Any]) -> dict[str, Any]:
    names = given | {"__name__": path.stem, "__file__": str(path)}
    exec(compile(path.read_bytes(), path, "exec"), names)
    return names


def _build(names: dict[str, Any], name: str) -> nn.Module:
    torch.manual_seed(0)
    return names[name](*names["get_init_inputs"]()).eval()


def _seconds(model: nn.Module, inputs: list[Tensor]) -> float:
    times = []
    for _ in range(WARM_UPS + TIMED_CALLS):
        start = time.perf_counter()
        model(*inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times[WARM_UPS:])


def _describe(problem: Path, candidate: Path) -> str:
    for reference_first, word in ((True, "passes"), (False, "passes if called first")):
        result = score(problem, candidate, reference_first=reference_first)
        if result.passed:
            return f"{word}, {result.speedup:.3g}x" if result.speedup else f"{word}, untimed"
    return "fails"


def main(parts: list[str]) -> None:
    with (HERE / "manifest.tsv").open(encoding="utf-8") as manifest:
        paths = [Path(row["problem"], row["file"]) for row in csv.DictReader(manifest, delimiter="\t")]
    for path in paths:
        if not parts or any(part in str(path) for part in parts):
            print(f"{path!s:48}{_describe(HERE / path.parent / 'problem.py', HERE / path)}")


if __name__ == "__main__":
    main(sys.argv[1:])
