"""A long batch of small candidates, a tenth of which crash, hang or leak, through a kill and a resume.

python benchmarks/endurance.py [--size 5000] [--jobs 1]

It is run at a tenth of the size first. Every default probe is put, and nothing is timed. Exits 1 unless each candidate
has one result, with the verdict that it was written for, nothing is left behind, and memory and the CPU time of a
candidate stay within a fifth of the short run's.
"""

import argparse
import ctypes
import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

PR_SET_CHILD_SUBREAPER = 36
SAMPLE_SECONDS, PARTING_SECONDS = 0.5, 10.0
FLAT = 1.2
PROBLEM = """
import torch

ROWS, COLS = 8, 64

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.softmax(x, -1)

def get_inputs():
    return [torch.randn(ROWS, COLS)]
"""
CANDIDATE = """
import ctypes, os, subprocess, torch

KEPT = []

class ModelNew(torch.nn.Module):
    def forward(self, x):
        {mischief}
        powers = torch.exp(x - x.amax(-1, keepdim=True) - {shift})
        return powers / powers.sum(-1, keepdim=True)
"""
DAEMON = "subprocess.Popen(['sleep', '987'], start_new_session=True)"
# Each with its verdict. The leak is of memory and a file in every call, and of a daemon.
MISCHIEF = {
    "crash": ("ctypes.string_at(0)", "crash"),
    "hang": ("while True: pass", "hang"),
    "leak": (f"KEPT.extend([bytearray(b'x' * 2**20), os.dup(2), KEPT or {DAEMON}])", "pass"),
    "right": ("pass", "pass"),
}


@dataclass
class Run:
    size: int
    printed: list[dict] = field(default_factory=list)  # by the resumed run
    memory: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))  # MiB, in each tenth
    crowd: int = 0  # the most processes at one time
    exits: list[int] = field(default_factory=list)
    kept: int = 0  # the results that had been printed when it was killed
    left: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    recorded: Counter[str] = field(default_factory=Counter)
    files: int = 0

    @property
    def whole(self) -> bool:
        once = len(self.recorded) == self.recorded.total() == self.size
        return once and Counter(result["id"] for result in self.printed) == self.recorded

    @property
    def interrupted(self) -> bool:
        """Or the resume has shown nothing."""
        return self.exits[0] == -signal.SIGKILL and 0 < self.kept < self.size and self.exits[1] in (0, 1)

    @property
    def mib(self) -> float:
        """In its fullest tenth."""
        return max((statistics.median(samples) for samples in self.memory.values() if samples), default=math.nan)

    @property
    def surprises(self) -> list[dict]:
        return [r for r in self.printed if r["verdict"] != MISCHIEF[Path(r["candidate"]).stem.partition("_")[2]][1]]


def write(folder: Path, size: int) -> None:
    folder.mkdir()
    (folder / "problem.py").write_text(PROBLEM)
    for number in range(size):
        kind = list(MISCHIEF)[number // 10 % 3] if number % 10 == 5 else "right"
        text = CANDIDATE.format(mischief=MISCHIEF[kind][0], shift=(number + 1) / size)
        (folder / f"{number:06}_{kind}.py").write_text(text)


def descendants_mib() -> float:
    """Pages that several processes share are counted once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def leftovers() -> int:
    """Whatever lost its parent is our child now. It gets a moment to end, and is then ended."""
    _, left = psutil.wait_procs(psutil.Process().children(recursive=True), timeout=PARTING_SECONDS)
    for process in left:
        process.kill()
    return len(left)


def batch(run: Run, folder: Path, jobs: int, kill_at: int | None) -> None:
    words = ["tree", "--json", "--no-timing", "--timeout", "1", "--jobs", str(jobs), "--record", "run.jsonl"]
    command = [sys.executable, "-m", "kernvet", "batch", *words, *["--resume"] * (kill_at is None)]
    environment, done = os.environ | {"TMPDIR": str(folder / "temporary"), "XDG_CACHE_HOME": str(folder / "cache")}, 0
    with open(folder / "printed", "wb") as output, open(folder / "printed", "rb") as printed:
        process, resumed = subprocess.Popen(command, cwd=folder, env=environment, stdout=output), None
        while process.poll() is None:
            time.sleep(SAMPLE_SECONDS)
            done += printed.read().count(b"\n")
            resumed = resumed or done
            if done > resumed and process.poll() is None:  # not while it warms up
                run.memory[min(9, 10 * done // run.size)].append(descendants_mib())
                run.crowd = max(run.crowd, len(psutil.Process().children(recursive=True)))
            if kill_at is not None and done >= kill_at:
                process.kill()
                run.kept = done
    run.exits.append(process.returncode)
    run.left += leftovers()


def endure(size: int, jobs: int) -> Run:
    run = Run(size)
    with tempfile.TemporaryDirectory() as name:
        write((folder := Path(name)) / "tree", size)
        (folder / "temporary").mkdir()
        began, used = time.perf_counter(), sum(os.times()[2:4])
        for kill_at in (size // 2, None):
            batch(run, folder, jobs, kill_at)
        run.seconds, run.cpu_seconds = time.perf_counter() - began, sum(os.times()[2:4]) - used
        run.printed = [json.loads(line) for line in (folder / "printed").read_text().splitlines()]
        lines = map(json.loads, (folder / "run.jsonl").read_text().splitlines())
        run.recorded.update(line["id"] for line in lines if line["kind"] == "result")
        run.files = len(list((folder / "temporary").glob("kernvet*")))
    return run


def row(run: Run) -> str:
    verdicts = ", ".join(f"{n:,} {verdict}" for verdict, n in Counter(r["verdict"] for r in run.printed).most_common())
    memory = " ".join(f"{statistics.median(run.memory[at]):.0f}" if run.memory[at] else "-" for at in range(10))
    times = f"{run.seconds / run.size:.3f}", f"{run.cpu_seconds / run.size:.3f}"
    fate = f"{run.kept:,}" if run.interrupted else f"NO: exits {run.exits}", "yes" if run.whole else "NO"
    cells = [f"{run.size:,}", verdicts, *fate, str(run.crowd), f"{run.left}, {run.files}", *times, memory]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=5000, help="candidates in the long run")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    if options.size < 20 or options.jobs < 1:
        parser.error("--size is at least 20, and --jobs at least 1")
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    runs = [endure(size, options.jobs) for size in (options.size // 10, options.size)]
    heads = ["candidates", "verdicts", "killed after", "one result each", "most processes", "processes, files left"]
    heads += ["s each", "CPU s each", "MiB of all processes, in each tenth"]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|", *map(row, runs), sep="\n")
    short, long = runs
    memory, cost = long.mib / short.mib, long.cpu_seconds / long.size / (short.cpu_seconds / short.size)
    print(f"\nThe long run has {memory:.2f} times the short one's memory, and {cost:.2f} times its CPU time each.")
    for result in (result for run in runs for result in run.surprises):
        print(f"{result['candidate']} is {result['verdict']}: {result['reason'] or result['findings'][:1]}")
    sound = all(run.whole and run.interrupted and not (run.surprises or run.left or run.files) for run in runs)
    sys.exit(not (sound and memory <= FLAT and cost <= FLAT))


if __name__ == "__main__":
    main()
