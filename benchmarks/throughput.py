"""Verdicts a minute with every default probe, beside a fresh process for each candidate that runs five allclose trials.

python benchmarks/throughput.py [--rows corpus,right,mixed] [--only NAME,... | --sample N] [--candidates 100]
    [--peer-every 1]

Each row starts a new judge, on empty caches, and counts its start. Neither side times the candidates.
"""

import argparse
import csv
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from kernvet.core.options import Options
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

CORPUS = Path(__file__).with_name("corpus")
Files = tuple[Path, Path]

PEER = """
import runpy, sys, torch
problem = runpy.run_path(sys.argv[1])
models = []
for model in (problem["Model"], runpy.run_path(sys.argv[2], problem)["ModelNew"]):
    torch.manual_seed(0)
    models.append(model(*problem["get_init_inputs"]()).eval())
close = []
for trial in range(5):
    sides = []
    for model in models:
        torch.manual_seed(trial)
        with torch.no_grad():
            output = model(*problem["get_inputs"]())
        sides.append(output if isinstance(output, (tuple, list)) else [output])
    close += [torch.allclose(a.cdouble(), b.cdouble(), atol=1e-2, rtol=1e-2) for a, b in zip(*sides)]
print("pass" if all(close) else "wrong")
"""
# Each shift rounds in its own way, so no two of these return the same bits.
SOFTMAX = """
import torch

class ModelNew(torch.nn.Module):
    def forward(self, x):
        powers = torch.exp(x - x.amax(-1, keepdim=True) - {shift})
        return powers / powers{summed}.sum(-1, keepdim=True)
"""


def corpus_pairs(only: list[str] | None, sample: int | None = None) -> list[Files]:
    with open(CORPUS / "manifest.tsv", encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["backend"] == "torch"]
    names = sorted({row["problem"] for row in rows})
    names = only or (random.Random(0).sample(names, max(0, min(sample, len(names)))) if sample is not None else names)
    chosen = (row for row in rows if row["problem"] in names)
    return sorted((CORPUS / row["problem"] / "problem.py", CORPUS / row["problem"] / row["file"]) for row in chosen)


def softmax_pairs(folder: Path, count: int, half_wrong: bool) -> list[Files]:
    """A wrong one leaves some columns out of its sum."""
    paths = [folder / f"softmax_{'mixed' if half_wrong else 'right'}_{number}.py" for number in range(count)]
    for number, path in enumerate(paths):
        summed = f"[..., {1 + number % 100}:]" if half_wrong and number % 2 else ""
        path.write_text(SOFTMAX.format(shift=(number + 1) / count, summed=summed))
    return [(CORPUS / "softmax" / "problem.py", path) for path in paths]


def clocks() -> tuple[float, float]:
    """Elapsed seconds, and the CPU seconds of this process and of all below it that have ended."""
    return time.perf_counter(), sum(os.times()[:4])


def judge(pairs: list[Files]) -> Counter[str]:
    with tempfile.TemporaryDirectory() as caches, Session(Options(device="cpu", timing=False, sandbox=True)) as session:
        os.environ["XDG_CACHE_HOME"] = caches
        return Counter(
            str(check(session, Task(Pair(Problem(str(p)), str(c)), session.options)).verdict) for p, c in pairs
        )


def peer(pairs: list[Files]) -> Counter[str]:
    runs = (subprocess.run([sys.executable, "-c", PEER, *pair], capture_output=True, text=True) for pair in pairs)
    return Counter(run.stdout.strip() or "error" for run in runs)


def print_row(title: str, pairs: list[Files], peer_every: int) -> None:
    cells, seconds = [], []
    for side, share in ((judge, pairs), (peer, pairs[::peer_every])):
        start, verdicts = clocks(), side(share)
        seconds.append([(after - before) / len(share) for before, after in zip(start, clocks(), strict=True)])
        told = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        cells.append(f"{60 / seconds[-1][0]:.0f} a minute, {seconds[-1][1]:.2f} CPU s each ({told})")
    ratios = [f"{theirs / ours:.1f}" for ours, theirs in zip(*seconds, strict=True)]
    print(f"| {' | '.join([title, *cells, *ratios])} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=lambda text: text.split(","), default=["corpus", "right", "mixed"])
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--only", type=lambda text: text.split(","), help="problems of the corpus")
    part.add_argument("--sample", type=int, help="so many problems of the corpus, drawn with a fixed seed")
    parser.add_argument("--candidates", type=int, default=100, help="of the one problem in the other rows")
    parser.add_argument("--peer-every", type=int, default=1, help="the peer runs one candidate in so many")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        corpus, count = corpus_pairs(options.only, options.sample), options.candidates
        rows = {
            "corpus": (f"the corpus's {len(corpus)} torch candidates", corpus),
            "right": (f"{count} right softmaxes", softmax_pairs(Path(folder), count, half_wrong=False)),
            "mixed": (f"{count} softmaxes, half of them wrong", softmax_pairs(Path(folder), count, half_wrong=True)),
        }
        if min(count, options.peer_every) < 1 or not all(name in rows and rows[name][1] for name in options.rows):
            parser.error("no candidate matches")
        print("| | kernvet | a process each | ratio | in CPU time |\n|---|---|---|---|---|")
        for name in options.rows:
            print_row(*rows[name], options.peer_every)


if __name__ == "__main__":
    main()
