"""ttsem's verdicts on the corpus's Triton candidates, beside the pinned ones of kernvet.

python benchmarks/rival.py

It needs ttsem and bubblewrap. ttsem applies KernelBench's rule on its own interpreter, which checks bounds and races.
"""

import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import verdicts

from kernvet.core.result import Verdict

REJECTING = ("wrong", "unsafe", "error")


def ttsem(candidate: Path) -> str:
    files = [str(candidate.with_name("problem.py")), str(candidate)]
    command = [sys.executable, "-m", "ttsem", "judge", *files, "--json", "--precision", "keep"]
    told = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)
    return str(told.get("full", told["scaled"])["verdict"])  # at the given size, if it could afford that


def main() -> None:
    pinned = {row["candidate"]: Verdict(row["verdict"]) for row in verdicts.read(verdicts.PINNED)}
    counts = {"ok": Counter[str](), "bug": Counter[str]()}
    for name, row in verdicts.listed([], "triton").items():
        if row["label"] in counts:
            print(f"{name}: {(theirs := ttsem(verdicts.HERE / name))}", flush=True)
            undecided = theirs not in ("verified", *REJECTING)
            counts[row["label"]].update(all=1, kernvet=pinned[name].failed, ttsem=theirs in REJECTING, open=undecided)
    print("| | candidates | kernvet | ttsem | ttsem gives no verdict |\n|---|---|---|---|---|")
    for title, count in zip(("correct kernels rejected", "faults caught"), counts.values(), strict=True):
        print(f"| {title} | {count['all']} | {count['kernvet']} | {count['ttsem']} | {count['open']} |")


if __name__ == "__main__":
    main()
