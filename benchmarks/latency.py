"""How long `kernvet check` takes on small problems, beside importing torch, in turns.

python benchmarks/latency.py
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
ROUNDS = 3


def check(folder: str, candidate: str) -> list[str]:
    return ["-m", "kernvet", "check", f"{folder}/problem.py", f"{folder}/{candidate}"]


COMMANDS = {
    "import torch": (["-c", "import torch"], 0),
    "a correct torch softmax, with timing": (check("benchmarks/corpus/softmax", "ok_online.py"), 0),
    "a correct Triton softmax": (check("examples/softmax", "fused.py"), 0),
    "a faulty one, with its replays": (check("examples/softmax", "padded.py"), 1),
    "a correct torch attention block, with timing": (check("examples/unfair_comparison", "mended.py"), 0),
}


def seconds(arguments: list[str], expected: int) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    if done.returncode != expected:
        sys.exit(f"{' '.join(arguments)} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def main() -> None:
    rounds = [[seconds(*command) for command in COMMANDS.values()] for _ in range(ROUNDS)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print("| | median seconds | beyond importing torch | ratio |\n|---|---|---|---|")
    for name, median in zip(COMMANDS, medians, strict=True):
        print(f"| {name} | {median:.1f} | {median - medians[0]:.1f} | {median / medians[0]:.2f} |")


if __name__ == "__main__":
    main()
