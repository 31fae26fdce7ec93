"""What it takes to judge and time a 2 GB softmax on an 80 GB card, with default settings, on the simulated device.

python benchmarks/device.py [--json] [--scale N] [--source FOLDER] [--uncapped]

The input and the card are both `--scale` times smaller than that. Nothing of kernvet's is scaled, so what the probes
move and hold at their own sizes weighs more here than on the real card. `--source` is another version's `src`, and
with `--uncapped` the card never runs out.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import simulation

INPUT_BYTES, COLS = 2 * 10**9, 4096
PROBLEM = """
import torch
ROWS, COLS = {rows}, {cols}

class Model(torch.nn.Module):
    def forward(self, x):
        return torch.softmax(x, -1)

def get_inputs():
    return [torch.randn(ROWS, COLS)]
"""
CANDIDATE = """
import torch

class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = (x - x.amax(-1, keepdim=True)).exp_()
        return y.div_(y.sum(-1, keepdim=True))
"""


def measure(scale: int, source: Path, uncapped: bool) -> dict[str, object]:
    rows = INPUT_BYTES // scale // (4 * COLS)
    with (
        tempfile.TemporaryDirectory() as folder,
        simulation.card(simulation.H100_BYTES // scale, uncapped=uncapped) as card,
    ):
        Path(folder, "problem.py").write_text(PROBLEM.format(rows=rows, cols=COLS))
        Path(folder, "candidate.py").write_text(CANDIDATE)
        environment = os.environ | card.environment
        environment["PYTHONPATH"] = os.pathsep.join([str(source.resolve()), environment["PYTHONPATH"]])
        command = [sys.executable, "-m", "kernvet", "check", "problem.py", "candidate.py", "--json"]
        result = json.loads(subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE).stdout)
        ledger, given, speedup = card.ledger, 2 * 4 * rows * COLS, result["speedup"]
    return {
        "verdict": result["verdict"],
        "reason": result["reason"],
        "device": result["platform"]["device"],
        "scale": scale,
        "bytes_moved_ratio": round((ledger.to_device + ledger.to_host) / given, 2),
        "peak_memory_ratio": round(ledger.peak / given, 2),
        "contexts": ledger.contexts,
        "timed_at_given_size": bool(speedup and not speedup["reduced"] and not result["reduced"]),
        "timed_pairs": speedup and speedup["pairs"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--scale", type=int, default=16, choices=(1, 2, 4, 8, 16, 32))
    parser.add_argument("--source", type=Path, default=Path(__file__).parents[1] / "src")
    parser.add_argument("--uncapped", action="store_true")
    options = parser.parse_args()
    found = measure(options.scale, options.source, options.uncapped)
    print(json.dumps(found) if options.json else "\n".join(f"{name:22}{value}" for name, value in found.items()))


if __name__ == "__main__":
    main()
