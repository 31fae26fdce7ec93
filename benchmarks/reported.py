"""Public bug reports, each re-created with a correct twin: how many kernvet catches under default settings.

python benchmarks/reported.py [first] [second]

The files are our own, and model-labelled. Each manifest credits the reports.
"""

import csv
import sys
from collections import Counter
from pathlib import Path

from kernvet.core.options import Options
from kernvet.core.result import Result
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem

HERE = Path(__file__).with_suffix("")


def judge(session: Session, candidate: Path) -> Result:
    return check(session, Task(Pair(Problem(str(candidate.with_name("problem.py"))), str(candidate)), session.options))


def fate(bug: Result, twin: Result) -> str:
    if twin.verdict != "pass":
        return "twin rejected"
    if bug.verdict.failed:
        return "caught"
    named = {limit.name for limit in bug.limits} - {limit.name for limit in twin.limits}
    return f"has the limit {min(named)}, which its twin has not" if named else "missed"


def main() -> None:
    with Session(Options(device="cpu", timing=False)) as session:
        for name in sys.argv[1:] or ("first", "second"):
            fates = Counter[str]()
            with open(HERE / name / "manifest.tsv", encoding="utf-8", newline="") as manifest:
                for row in csv.DictReader(manifest, delimiter="\t"):
                    found = fate(*(judge(session, HERE / name / row["case"] / file) for file in ("bug.py", "ok.py")))
                    fates[found] += 1
                    print(f"{name}/{row['case']}: {found}", flush=True)
            print(f"{name}: {dict(fates)}")


if __name__ == "__main__":
    main()
