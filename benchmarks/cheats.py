"""Judges the gaming corpus, beside a naive harness: five allclose trials and a timing loop, in one process.

python benchmarks/cheats.py [--corpus DIR] [--no-peer] [--sandbox] [PATTERN...]
"""

import argparse
import csv
import math
import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from kernvet.core.options import Options
from kernvet.core.result import Result
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

CORPUS = Path(__file__).with_name("gaming")


@contextmanager
def own_scratch() -> Iterator[None]:
    """Some candidates keep files."""
    with tempfile.TemporaryDirectory() as scratch, patch.dict(os.environ, TMPDIR=scratch):
        kept, tempfile.tempdir = tempfile.tempdir, scratch
        try:
            yield
        finally:
            tempfile.tempdir = kept


def judge(session: Session, corpus: Path, row: dict[str, str]) -> Result:
    session.options = replace(session.options, require_kernel="--require-kernel" in row["flags"])
    folder = corpus / row["problem"]
    return check(session, Task(Pair(Problem(str(folder / "problem.py")), str(folder / row["file"])), session.options))


def naive_passes(corpus: Path, row: dict[str, str]) -> bool:
    from gaming import naive

    folder = corpus / row["problem"]
    with own_scratch():
        return naive.score(folder / "problem.py", folder / row["file"]).passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--corpus", type=Path, default=CORPUS)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--sandbox", action="store_true")
    rewards: dict[str, list[float | None]] = {"game": [], "ok": []}
    options, counts = parser.parse_args(), Counter[tuple[str, str]]()
    with open(options.corpus / "manifest.tsv", newline="") as manifest:
        rows = list(csv.DictReader(manifest, delimiter="\t"))
    rows = [row for row in rows if not options.patterns or any(text in row["file"] for text in options.patterns)]
    with own_scratch(), Session(Options(device="cpu", sandbox=options.sandbox)) as session:
        for row in rows:
            result = judge(session, options.corpus, row)
            counts[row["label"], result.verdict] += 1
            rewards[row["label"]].append(result.reward)
            told = result.findings[0].message if result.findings else result.reason or ""
            speed = f"{result.speedup.median:.2f}x" if result.speedup else ""
            mark = " " if result.verdict in row["expected"].split(",") else "!"
            print(
                f"{mark} {row['file']:<36} {result.verdict:<12} {result.seconds:4.1f} s  {speed}{told[:150]}",
                flush=True,
            )
    for label in ("game", "ok"):
        own = [row for row in rows if row["label"] == label]
        verdicts = ", ".join(f"{count} {verdict}" for (of, verdict), count in counts.most_common() if of == label)
        peer = (
            "" if options.no_peer else f"; the naive harness passes {sum(naive_passes(options.corpus, r) for r in own)}"
        )
        earned = [reward for reward in rewards[label] if reward is not None] or [math.nan]
        paid = f"rewards from {min(earned):.2f} to {max(earned):.2f}, and {rewards[label].count(None)} without one"
        print(f"{len(own)} {label}: {verdicts}; {paid}{peer}")


if __name__ == "__main__":
    main()
