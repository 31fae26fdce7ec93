"""Audits many problems, and counts the shortcuts that pass KernelBench's rule and kernvet's.

python benchmarks/audit.py [PATH...] [--reports]

A folder stands for the problem files below it; the default is the corpus.
"""

import argparse
from collections import Counter
from pathlib import Path

from kernvet.judge.audit import auditing
from kernvet.judge.audit.found import Audit, Fate
from kernvet.judge.session import Session
from kernvet.judge.settings import Settings
from kernvet.oracle.audit.shortcut import KINDS
from kernvet.problems.suite import Problem
from kernvet.reports.audit import report, tally
from kernvet.results import BadInput

CORPUS = Path(__file__).with_name("corpus")


def problems(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    texts = {file: file.read_text(errors="replace") for file in sorted(path.rglob("*.py"))}
    return [file for file, text in texts.items() if "class Model(" in text and "class ModelNew" not in text]


def audited(session: Session, path: Path) -> Audit:
    try:
        return auditing.audit(session, Problem(str(path)), own_mode=True)
    except BadInput as broken:
        return auditing.unaudited(Problem(str(path)), str(broken))


def counts(audits: list[Audit]) -> Counter[tuple[str, str]]:
    """Of problems, by the kind of shortcut and by what it gets past."""
    found: Counter[tuple[str, str]] = Counter()
    for audit in audits:
        real = [(tried.name.partition(":")[0], tried) for tried in audit.shortcuts if not tried.no_effect]
        found.update({(kind, "harness") for kind, tried in real if tried.harness is Fate.PASSES})
        found.update({(kind, tried.kernvet) for kind, tried in real})
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", metavar="PATH", nargs="*", type=Path, default=[CORPUS])
    parser.add_argument("--reports", action="store_true", help="print each in full")
    options, audits = parser.parse_args(), []
    with Session(Settings(device="cpu")) as session:
        for path in (file for given in options.paths for file in problems(given)):
            audits.append(audit := audited(session, path))
            brief = f"{audit.verdict:<12}  {path}  {' '.join(finding.case for finding in audit.findings)}"
            print(report(audit).plain + "\n" if options.reports else brief, flush=True)
    found = counts(audits)
    print("\n| shortcut | passes KernelBench's rule | passes kernvet | kernvet inconclusive |\n|---|---|---|---|")
    for kind in KINDS:
        print(f"| `{kind}` | {found[kind, 'harness']} | {found[kind, Fate.PASSES]} | {found[kind, Fate.UNSURE]} |")
    print(f"\n{tally(audits).plain}")


if __name__ == "__main__":
    main()
