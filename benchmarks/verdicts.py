"""Judges both corpora with every default probe, and lists the candidates whose result is not the pinned one.

python benchmarks/verdicts.py [--pin] [--json FILE] [--device NAME] [--backend NAME] [--share K/N] [PATTERN...]

verdicts.tsv pins each candidate's verdict, and the probe and the case of each of its findings, at seed 0 on a CPU.
On another device only the verdicts are compared, since it draws and rounds otherwise.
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
from kernvet.judge import replay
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


def listed(patterns: list[str], backend: str | None) -> dict[str, Row]:
    """The gaming corpus names no backend."""
    rows = {
        f"{corpus}/{row['problem']}/{row['file']}": row
        for corpus in ("corpus", "gaming")
        for row in read(HERE / corpus / "manifest.tsv")
        if backend in (None, row.get("backend"))
    }
    return {name: row for name, row in rows.items() if not patterns or any(text in name for text in patterns)}


def judged(rows: dict[str, Row], device: str = "cpu") -> Iterator[tuple[str, Result]]:
    """Only the gaming corpus is timed, since some of its candidates cheat only then."""
    base = Options(device=device)
    if device != "cpu":  # where each replay costs a context
        replay.REPLAY_SECONDS = 0.0
    with own_scratch(), Session(base) as session:
        for name, row in rows.items():
            kernel, path = "--require-kernel" in row.get("flags", ""), HERE / name
            session.options = replace(base, timing=name.startswith("gaming"), require_kernel=kernel)
            pair = Pair(Problem(str(path.with_name("problem.py"))), str(path))
            yield name, check(session, Task(pair, session.options))


def pin(name: str, result: Result) -> Row:
    findings = " ".join(f"{found.verdict}:{found.probe}:{found.case}" for found in result.findings)
    return {"candidate": name, "verdict": result.verdict, "findings": findings or "-"}


def alike(old: Row, new: Row, columns: tuple[str, ...]) -> bool:
    return all(old[column] == new[column] for column in columns)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*")
    parser.add_argument("--pin", action="store_true", help="write what is found to verdicts.tsv")
    parser.add_argument("--json", type=argparse.FileType("w", 1), help="keep every result in this file, a line each")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backend", help="only the corpus's candidates of this one, such as torch")
    parser.add_argument("--share", default="1/1", metavar="K/N", help="only the Kth of N parts")
    options = parser.parse_args()
    if options.pin and options.device != "cpu":
        parser.error("verdicts are pinned on a CPU")
    rows, (part, parts) = list(listed(options.patterns, options.backend).items()), map(int, options.share.split("/"))
    rows = rows[(part - 1) * len(rows) // parts : part * len(rows) // parts]
    compared = COLUMNS if options.device == "cpu" else COLUMNS[:2]
    pinned = {row["candidate"]: row for row in read(PINNED)} if PINNED.exists() else {}
    found: dict[str, Row] = {}
    for name, result in judged(dict(rows), options.device):
        found[name] = row = pin(name, result)
        if options.json:
            print(json.dumps(result.to_json()), file=options.json)
        if not alike(old := pinned.get(name, row), row, compared):
            print(
                f"{name}: {old['verdict']} ({old['findings']}) is now {row['verdict']} ({row['findings']})", flush=True
            )
    same = sum(name in pinned and alike(pinned[name], row, compared) for name, row in found.items())
    print(f"{same} of {len(found)} as pinned")
    if options.pin:
        with open(PINNED, "w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, delimiter="\t", lineterminator="\n")
            writer.writeheader()
            writer.writerows((pinned | found).values())
    return 0 if options.pin or same == len(found) else 1


if __name__ == "__main__":
    sys.exit(main())
