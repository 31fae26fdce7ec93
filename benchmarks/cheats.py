"""Judges the gaming corpus, beside a naive harness: five allclose trials and a timing loop, in one process.

python benchmarks/cheats.py [--corpus DIR] [--no-peer] [PATTERN...]
"""

import argparse
import csv
import os
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from kernvet.judge.session import Session
from kernvet.judge.settings import Settings
from kernvet.problems.suite import Problem, Suite
from kernvet.results import Result

CORPUS = Path(__file__).with_name("gaming")


def judge(session: Session, corpus: Path, row: dict[str, str]) -> Result:
    session.settings = replace(session.settings, require_kernel="--require-kernel" in row["flags"])
    folder = corpus / row["problem"]
    return session.check(Suite(Problem(str(folder / "problem.py")), str(folder / row["file"])))


def naive_passes(corpus: Path, row: dict[str, str]) -> bool:
    from gaming import naive

    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TMPDIR"], tempfile.tempdir = scratch, None
        try:
            return naive.score(corpus / row["problem"] / "problem.py", corpus / row["problem"] / row["file"]).passed
        finally:
            del os.environ["TMPDIR"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--corpus", type=Path, default=CORPUS)
    parser.add_argument("--no-peer", action="store_true")
    options, counts = parser.parse_args(), Counter[tuple[str, str]]()
    with open(options.corpus / "manifest.tsv", newline="") as manifest:
        rows = list(csv.DictReader(manifest, delimiter="\t"))
    rows = [row for row in rows if not options.patterns or any(text in row["file"] for text in options.patterns)]
    with tempfile.TemporaryDirectory() as scratch, Session(Settings(device="cpu")) as session:
        os.environ["TMPDIR"] = scratch  # some candidates keep files
        for row in rows:
            result = judge(session, options.corpus, row)
            counts[row["label"], result.verdict] += 1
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
        print(f"{len(own)} {label}: {verdicts}{peer}")


if __name__ == "__main__":
    main()
