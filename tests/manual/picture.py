"""Makes the README's picture of a report, from a real run: ./dev python tests/manual/picture.py"""

import io
import re
from contextlib import chdir
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console

from kernvet.core.options import Options
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem
from kernvet.reports import terminal

ROOT = Path(__file__).parents[2]
PICTURE = ROOT / "docs" / "report.svg"
FOLDER, PROBLEM, CANDIDATE = ROOT / "examples" / "rmsnorm", "problem.py", "whole_tiles.py"
WIDTH = 104  # holds the replay command on one line
WITHOUT_WEB_FONTS = re.sub(r"@font-face \{\{.*?\}\}", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)


def drawn(session):
    result = check(session, Task(Pair(Problem(PROBLEM), CANDIDATE), Options(device="cpu")))
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    console.print(terminal.report(result))
    return console.export_svg(
        title=f"kernvet check {PROBLEM} {CANDIDATE}", unique_id="r", code_format=WITHOUT_WEB_FONTS
    )


if __name__ == "__main__":
    with chdir(FOLDER), Session(Options(device="cpu")) as session:
        PICTURE.write_text(drawn(session), encoding="utf-8")
