"""Judges both corpora with every default probe, and lists the candidates whose result is not the pinned one.

python benchmarks/verdicts.py [--pin] [--json FILE] [PATTERN...]

verdicts.tsv pins each candidate's verdict, and the probe and the case of each of its findings, at seed 0 on a CPU.
"""

import argparse
import csv
import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cheats import own_scratch

from kernvet.core.options import Options
from kernvet.core.result import Result
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

HERE = Path(__file__).parent
PINNED = HERE / "verdicts.tsv"
COLUMNS = ("candidate", "verdict", "findings")

Row = dict[str, str]


def read(path: Path) -> list[Row]:
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def judged(patterns: list[str]) -> Iterator[tuple[str, Result]]:
    """Only the gaming corpus is timed, since some of its candidates cheat only then."""
    base = Options(device="cpu")
    with own_scratch(), Session(base) as session:
        for corpus in ("corpus", "gaming"):
            for row in read(HERE / corpus / "manifest.tsv"):
                name = f"{corpus}/{row['problem']}/{row['file']}"
                if not patterns or any(text in name for text in patterns):
                    kernel = "--require-kernel" in row.get("flags", "")
                    session.options = replace(base, timing=corpus == "gaming", require_kernel=kernel)
                    path = HERE / name
                    yield (
                        name,
                        check(
                            session, Task(Pair(Problem(str(path.with_name("problem.py"))), str(path)), session.options)
                        ),
                    )


def pin(name: str, result: Result) -> Row:
    findings = " ".join(f"{found.verdict}:{found.probe}:{found.case}" for found in result.findings)
    return {"candidate": name, "verdict": result.verdict, "findings": findings or "-"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--pin", action="store_true", help="write what is found to verdicts.tsv")
    parser.add_argument("--json", type=argparse.FileType("w", 1), help="keep every result in this file, a line each")
    options = parser.parse_args()
    pinned = {row["candidate"]: row for row in read(PINNED)} if PINNED.exists() else {}
    found: dict[str, Row] = {}
    for name, result in judged(options.patterns):
        found[name] = row = pin(name, result)
        if options.json:
            print(json.dumps(result.to_json()), file=options.json)
        if (old := pinned.get(name, row)) != row:
            print(
                f"{name}: {old['verdict']} ({old['findings']}) is now {row['verdict']} ({row['findings']})", flush=True
            )
    same = sum(pinned.get(name) == row for name, row in found.items())
    print(f"{same} of {len(found)} as pinned")
    if options.pin:
        with open(PINNED, "w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, delimiter="\t", lineterminator="\n")
            writer.writeheader()
            writer.writerows((pinned | found).values())
    return 0 if options.pin or same == len(found) else 1


if __name__ == "__main__":
    sys.exit(main())
