"""How often the interval holds 1 with the same code on both sides, and how often it finds a planted 5% slowdown.

The peer times all calls of one side and then all of the other, in one process, with a bootstrap interval.

python benchmarks/timing.py [--runs 100] [idle] [busy] [slower]
"""

import argparse
import multiprocessing
import random
import runpy
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy
import torch

from kernvet.core.options import Options
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

SOURCE = """
import time
import torch

class Model(torch.nn.Module):
    stretch = 1.0

    def forward(self, x):
        start = time.perf_counter()
        y = torch.softmax(x, -1).tanh()
        end = start + self.stretch * (time.perf_counter() - start)
        while time.perf_counter() < end:
            pass
        return y

class ModelNew(Model):
    stretch = {stretch}

def get_inputs():
    return [torch.randn(128, 1024)]
"""
CONDITIONS = {"idle": (1.0, False), "busy": (1.0, True), "slower": (1.05, False)}
WARMUP, REPEAT, RESAMPLES = 200, 500, 400  # the first two are auto_bench's


def neighbour(steady: bool) -> None:
    while True:
        end = time.monotonic() + random.uniform(0.05, 0.5)
        while time.monotonic() < end:
            pass
        time.sleep(0 if steady else random.uniform(0.05, 0.5))


@contextmanager
def neighbours(busy: bool) -> Iterator[None]:
    """One that never rests, and one that comes and goes."""
    spawn = multiprocessing.get_context("spawn").Process
    running = [spawn(target=neighbour, args=(steady,), daemon=True) for steady in (True, False) if busy]
    for process in running:
        process.start()
    try:
        yield
    finally:
        for process in running:
            process.kill()


def one_after_the_other(path: Path) -> tuple[float, float]:
    names, medians = runpy.run_path(str(path)), []
    (x,) = names["get_inputs"]()
    for model in (names["Model"](), names["ModelNew"]()):
        times = []
        for _ in range(WARMUP + REPEAT):
            start = time.perf_counter()
            model(x)
            times.append(time.perf_counter() - start)
        medians.append(numpy.median(numpy.random.choice(times[WARMUP:], (RESAMPLES, REPEAT)), axis=1))
    low, high = numpy.quantile(medians[0] / medians[1], [0.025, 0.975])
    return low, high


def line(name: str, intervals: list[tuple[float, float]], seconds: float) -> str:
    held, slower = sum(low <= 1 <= high for low, high in intervals), sum(high < 1 for _, high in intervals)
    width, runs = statistics.median(high / low - 1 for low, high in intervals), len(intervals)
    found = f"holds 1 in {held} of {runs}; slower in {slower}"
    return f"  {name:<20} {found}; median width {width:.1%}; {seconds / runs:.1f} s a run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="*", default=list(CONDITIONS))
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Session(Options(device="cpu", probes=("timing",))) as session:

        def paired(path: Path) -> tuple[float, float]:
            result = check(session, Task(Pair(Problem(str(path)), str(path)), session.options))
            assert result.speedup is not None, result
            return result.speedup.low, result.speedup.high

        for condition in options.conditions:
            stretch, busy = CONDITIONS[condition]
            (path := Path(folder, f"{condition}.py")).write_text(SOURCE.format(stretch=stretch))
            print(condition)
            for name, method in (("kernvet", paired), ("one after the other", one_after_the_other)):
                with neighbours(busy), torch.no_grad():
                    began, intervals = time.monotonic(), [method(path) for _ in range(options.runs)]
                    print(line(name, intervals, time.monotonic() - began), flush=True)


if __name__ == "__main__":
    main()
