"""Time and memory of `kernvet diff` on two large records, beside parsing each of their lines and keeping nothing.

python benchmarks/records.py [RESULTS]
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernvet.records.format import Ending, header
from kernvet.records.writer import Writer

EXAMPLE = Path(__file__).parents[1] / "examples" / "softmax"
ROUNDS = 3
FAILING = 0.1  # of each side, drawn apart, so that there are new, fixed and still failing cases
PARSE = "import json, sys\nfor path in sys.argv[1:]:\n    for line in open(path): json.loads(line)"
KERNVET = """import atexit, os, sys
atexit.register(lambda: "torch" in sys.modules and os._exit(99))
from kernvet.cli import main
main()"""


def real_results() -> list[dict[str, Any]]:
    """A pass and a failure with every probe's line, so that results have their true size."""
    files = [str(EXAMPLE / name) for name in ("problem.py", "fused.py", "padded.py")]
    done = subprocess.run([sys.executable, "-m", "kernvet", "check", *files, "--json"], capture_output=True, text=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def cases(count: int) -> Iterator[dict[str, Any]]:
    for index in range(count):
        config = {"dtype": ("float16", "bfloat16")[index % 2], "rows": index % 4099, "cols": index % 1021, "causal": 0}
        yield {"id": f"attention_{index // 1000}::0::{index % 1000}", "suite": "attention", "config": config}


def write(path: str, count: int, seed: int, right: dict[str, Any], wrong: dict[str, Any]) -> None:
    draws = random.Random(seed)
    with Writer(path) as writer:
        writer.begin(header(["kernvet"], {}))
        writer.plan(cases(count))
        for case in cases(count):
            speedup = {"median": 1.5, "low": 1.4, "high": 1.6, "candidate_seconds": draws.random()}
            passed = right | {"error": draws.random() / 4, "speedup": speedup}
            writer.result((wrong if draws.random() < FAILING else passed) | case)
        writer.end(Ending.FINISHED)


def measured(arguments: list[str], expected: int) -> tuple[float, float, float]:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if (code := os.waitstatus_to_exitcode(status)) != expected:
        sys.exit("It imported torch." if code == 99 else f"{arguments[1:]} exited {code}.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def print_costs(commands: dict[str, tuple[list[str], int]]) -> None:
    """Each command comes with the exit code that it must give. They take turns."""
    rounds = [[measured(*command) for command in commands.values()] for _ in range(ROUNDS)]
    print("\n| | seconds | CPU seconds | peak MB |\n|---|---|---|---|")
    for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, busy, peak = map(statistics.median, zip(*runs, strict=True))
        print(f"| {name} | {seconds:.1f} | {busy:.1f} | {peak:.0f} |")


def main(count: int) -> None:
    right, wrong = real_results()
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{name}.jsonl" for name in ("base", "new")]
        for seed, path in enumerate(paths):
            write(path, count, seed, right, wrong)
        commands = {
            "`json.loads` of every line": ([PARSE, *paths], 0),
            "`kernvet diff`": ([KERNVET, "diff", *paths], 1),
            "`kernvet diff --json`": ([KERNVET, "diff", *paths, "--json"], 1),
        }
        print(f"Two records of {count:,} results, {os.path.getsize(paths[0]) / 1e6:.0f} MB each. No torch is imported.")
        print_costs(commands)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
