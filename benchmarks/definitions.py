"""Do the definitions in a folder load, and does each reference pass when it is judged as its own solution?

python benchmarks/definitions.py FOLDER [--smallest N] [--probe NAME ...]
"""

import argparse
import math
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from kernvet.core.options import Options
from kernvet.core.result import BadInput, Verdict
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.definitions import definition, search
from kernvet.problems.definitions.definition import Definition
from kernvet.problems.definitions.workloads import Workload
from kernvet.problems.pair import Pair, Problem

NO_WORKLOADS, NO_STORED_INPUTS, BROKEN = "no workloads", "stored inputs absent", "broken"


def distinct(folder: str) -> list[str]:
    """A repository may keep one definition beside each of several solutions."""
    paths = search.files_in(folder)[0]
    return sorted({Path(path).read_bytes(): path for path in reversed(paths)}.values())


def elements(defined: Definition, problem: Problem) -> int:
    axes = Workload(defined, problem.workload, {}).axes
    return sum(math.prod(operand.sizes(axes)) for operand in (*defined.inputs.values(), *defined.outputs.values()))


def judged(session: Session, defined: Definition, problem: Problem, candidate: str) -> tuple[str, str]:
    """The outcome, and what more there is to say."""
    try:
        Workload(defined, problem.workload, {}).require_files()
    except BadInput:
        return NO_STORED_INPUTS, ""
    try:
        result = check(session, Task(Pair(problem, candidate), session.options))
    except BadInput as error:
        return BROKEN, str(error)
    said = result.findings[0].replay if result.findings else result.reason or ""
    return result.verdict + " (reduced)" * bool(result.reduced), said


def outcomes(session: Session, path: str, smallest: int | None, candidate: Path) -> Iterator[tuple[str, str, str]]:
    """For each workload, its uuid, its outcome and a remark."""
    try:
        defined = definition.read(path)
        compile(defined.reference, path, "exec")
        problems = sorted(search.problems_of(Problem(path)), key=lambda problem: elements(defined, problem))
    except (BadInput, SyntaxError) as error:
        yield ("", NO_WORKLOADS, "") if "has no workloads" in str(error) else ("", BROKEN, str(error))
        return
    candidate.write_text(defined.reference, "utf-8")
    for problem in problems[:smallest]:
        yield problem.workload["uuid"], *judged(session, defined, problem, str(candidate))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--smallest", type=int, metavar="N", help="only so many workloads of each definition")
    parser.add_argument("--probe", action="append", default=[], help="only these probes, after `given`")
    parser.add_argument("--device", default="cpu")
    chosen = parser.parse_args()
    if not (paths := distinct(chosen.folder)):
        parser.error(f"{chosen.folder} holds no definition")
    counts, settings = Counter(), Options(device=chosen.device, timing=False, probes=tuple(chosen.probe))
    with Session(settings) as session, tempfile.TemporaryDirectory() as scratch:
        for path in paths:
            for uuid, outcome, said in outcomes(session, path, chosen.smallest, Path(scratch, "reference.py")):
                counts[outcome] += 1
                print(f"{outcome:22} {Path(path).relative_to(chosen.folder)} {uuid[:12]} {said}", flush=True)
    print(f"\n{len(paths)} definitions: " + ", ".join(f"{count} {name}" for name, count in counts.most_common()))
    failures = (BROKEN, *(verdict for verdict in Verdict if verdict.failed))
    sys.exit(any(outcome.startswith(failures) for outcome in counts))


if __name__ == "__main__":
    main()
