"""What `kernvet batch` prints: each result as it ends, the progress, and the tally."""

import json
import sys
import time
from collections import Counter

from kernvet.cli import running
from kernvet.plain import restored
from kernvet.records.format import Fields
from kernvet.records.reading import Record
from kernvet.reports import batch as report
from kernvet.reports import scores, terminal
from kernvet.results import Result, Verdict


class Printer:
    def __init__(self, total: int, as_json: bool) -> None:
        self.counts = Counter[Verdict]()
        self._total, self._as_json, self._resumed, self._began = total, as_json, 0, time.monotonic()
        self._out, self._errors = running.console_on(sys.stdout), running.console_on(sys.stderr)
        self._progress = running.Progress()
        self._progress.subject = "judged"

    def show(self, result: Fields, resumed: bool = False) -> None:
        self.counts[Verdict(result["verdict"])] += 1
        self._resumed += resumed
        if self._out.is_terminal:
            self.close()
        if self._as_json:
            print(json.dumps(result), file=self._out.file, flush=True)
        else:
            self._out.print(report.lines(restored(Result, result)))

    def tick(self) -> None:
        judged = self.counts.total() - self._resumed
        self._progress(report.progress(self.counts, self._total, judged, time.monotonic() - self._began))

    def warn(self, text: str) -> None:
        self._errors.print(terminal.plain(text, "yellow"))

    def scores(self, record: str) -> None:
        self.close()
        self._out.print("", scores.report([Record(record)]), sep="\n")

    def end(self, record: str | None) -> None:
        self.close()
        if record:
            self._errors.print(terminal.plain(f"The record is {record}", "dim"))
        tally = report.tally(self.counts, self._resumed, time.monotonic() - self._began)
        self._errors.print(tally) if self._as_json else self._out.print("", tally, sep="\n")

    def close(self) -> None:
        self._progress.close()
