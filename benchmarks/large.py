"""A softmax with a 512 MiB input: the time and memory of the probe `full`, beside one call of the reference.

python benchmarks/large.py
"""

import contextlib
import runpy
import tempfile
import threading
import time
from pathlib import Path

import psutil

from kernvet.core.options import Options
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

BYTES = 2 * 2**29  # of the input and the output
PROBLEM = """
import torch
ROWS, COLS = 32768, 4096

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.softmax(x, -1)

def get_inputs():
    return [torch.randn(ROWS, COLS)]
"""
CANDIDATE = """
class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = (x - x.amax(-1, keepdim=True)).exp_()
        y /= y.sum(-1, keepdim=True)
        if {faulty} and len(x) > 30000:
            y[30000, 1234] *= 1.001
        return y
"""


def held_bytes() -> int:
    """By all of our processes, with shared pages once, and the files between them."""
    total = psutil.virtual_memory().shared
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def reference_seconds(path: Path) -> float:
    names, times = runpy.run_path(str(path)), []
    (x,) = names["get_inputs"]()
    for _ in range(5):
        start = time.perf_counter()
        names["Model"]()(x)
        times.append(time.perf_counter() - start)
    return sorted(times)[2]


def main() -> None:
    steps, peaks, done = list[tuple[str, float]](), list[int](), threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            peaks.append(held_bytes())

    with tempfile.TemporaryDirectory() as folder:
        (problem := Path(folder, "problem.py")).write_text(PROBLEM)
        shared, rows = psutil.virtual_memory().shared, []
        for faulty in (False, True):
            (candidate := Path(folder, f"{faulty}.py")).write_text(CANDIDATE.format(faulty=faulty))
            peaks.clear(), done.clear()
            with Session(
                Options(device="cpu", timing=False), lambda step: steps.append((step, time.monotonic()))
            ) as session:
                (watcher := threading.Thread(target=watch)).start()
                result = check(session, Task(Pair(Problem(str(problem)), str(candidate)), session.options))
                seconds = time.monotonic() - steps[-1][1]
                done.set(), watcher.join()
            rows.append((result, seconds, max(peaks) - shared))
        call = reference_seconds(problem)
    print(f"one reference call: {call:.3f} s")
    for result, seconds, peak in rows:
        where = [mismatch.index for finding in result.findings for mismatch in finding.mismatches]
        print(f"{result.verdict} {where}, reduced: {result.reduced}")
        print(f"  `full` took {seconds / call:.0f} reference calls, and the whole check {result.seconds / call:.0f}")
        print(f"  peak memory: {peak / BYTES:.1f} times the input and output")


if __name__ == "__main__":
    main()
