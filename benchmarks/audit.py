"""Audits many problems, and counts the shortcuts that pass KernelBench's rule and kernvet's.

python benchmarks/audit.py [PATH...] [--record FILE] [--reports]

A folder stands for the problem files below it; the default is the corpus. The same command with --record resumes.
"""

import argparse
import json
import statistics
from collections import Counter
from contextlib import suppress
from pathlib import Path

from kernvet.core.options import Options
from kernvet.core.result import BadInput
from kernvet.judge.session import Session
from kernvet.oracle.audit.shortcut import KINDS
from kernvet.problems.pair import Problem
from kernvet.reports import text as jsonlines
from kernvet.reports.audit import TALLIED, report
from kernvet.tools.audit import steps
from kernvet.tools.audit.found import Audit, Fate

CORPUS = Path(__file__).with_name("corpus")


def problems(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    texts = {file: file.read_text(errors="replace") for file in sorted(path.rglob("*.py"))}
    return [file for file, text in texts.items() if "class Model(" in text and "class ModelNew" not in text]


def audited(session: Session, path: Path) -> Audit:
    try:
        return steps.audit(session, Problem(str(path)), own_mode=True)
    except BadInput as broken:
        return steps.unaudited(Problem(str(path)), str(broken))


def recorded(record: Path | None) -> dict[str, dict]:
    """By problem. A line that was cut short is left out."""
    found = {}
    for line in record.read_text().splitlines() if record and record.exists() else []:
        with suppress(ValueError):
            found[json.loads(line)["problem"]] = json.loads(line)
    return found


def counts(audits: list[dict]) -> Counter[tuple[str, str]]:
    """Of problems, by the kind of shortcut and by what it gets past."""
    found: Counter[tuple[str, str]] = Counter()
    for audit in audits:
        real = [(tried["name"].partition(":")[0], tried) for tried in audit["shortcuts"] if not tried["no_effect"]]
        found.update({(kind, "harness") for kind, tried in real if tried["harness"] == Fate.PASSES})
        found.update({(kind, tried["kernvet"]) for kind, tried in real})
    return found


def summarise(audits: list[dict]) -> None:
    found, verdicts = counts(audits), Counter(audit["verdict"] for audit in audits)
    print("\n| shortcut | passes KernelBench's rule | passes kernvet | kernvet inconclusive |\n|---|---|---|---|")
    for kind in KINDS:
        print(f"| `{kind}` | {found[kind, 'harness']} | {found[kind, Fate.PASSES]} | {found[kind, Fate.UNSURE]} |")
    tally = ", ".join(f"{verdicts[verdict]} {words}" for verdict, words in TALLIED.items())
    print(f"\n{len(audits)} problems: {tally}; median {statistics.median(a['seconds'] for a in audits):.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", metavar="PATH", nargs="*", type=Path, default=[CORPUS])
    parser.add_argument("--record", metavar="FILE", type=Path, help="keep each audit here, and skip those that it has")
    parser.add_argument("--reports", action="store_true", help="print each in full")
    options = parser.parse_args()
    if not (paths := [file for given in options.paths for file in problems(given)]):
        parser.error("no problem was found")
    audits = recorded(options.record)
    with Session(Options(device="cpu")) as session:
        for path in (path for path in paths if str(path) not in audits):
            audits[str(path)] = json.loads(line := jsonlines.line(audit := audited(session, path)))
            if options.record:
                with options.record.open("a") as record:
                    record.write("\n" + line)  # a line of its own, even after one that was cut short
            brief = f"{audit.verdict:<12}  {path}  {audit.reason or ' '.join(found.case for found in audit.findings)}"
            print(report(audit).plain + "\n" if options.reports else brief, flush=True)
    summarise([audits[str(path)] for path in paths])


if __name__ == "__main__":
    main()
