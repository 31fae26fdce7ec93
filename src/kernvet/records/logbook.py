"""A run's own account of what it planned, what it judged and how it ended."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from kernvet.records.format import Ending, Fields, why_not_run
from kernvet.records.header import header
from kernvet.records.writing import Writer
from kernvet.results import BadInput, Verdict


class Logbook:
    """Keeps count whether or not there is a record to write. Its methods raise BadInput if that cannot be written."""

    def __init__(self, path: str | None = None, *, overwrite: bool = False, fail_fast: bool = False) -> None:
        self.path, self.overwrite, self.fail_fast = path, overwrite, fail_fast
        self.planned = 0
        self.ending: Ending | None = None
        self._left: dict[str, str | None] = {}  # the ids without a result, and why, where that is known
        self._failed: set[str] = set()
        self._writer: Writer | None = None

    @property
    def stopped(self) -> bool:
        return self.fail_fast and bool(self._failed)

    @property
    def not_run(self) -> dict[str, str]:
        return {id: reason or why_not_run(self.ending) for id, reason in self._left.items()}

    def begin(self, command: Sequence[str], settings: Mapping[str, Any], flag: str = "--overwrite") -> None:
        if self.path is None:
            return
        told, writer = header(command, settings), Writer(self.path)
        try:
            writer.begin(told, overwrite=self.overwrite, remedy=f"add {flag}")
        except BaseException:
            writer.close()
            raise
        self._writer = writer

    def plan(self, cases: Sequence[Fields]) -> None:
        self._left |= dict.fromkeys(case["id"] for case in cases)
        self.planned = len(self._left)
        if self._writer:
            self._writer.plan(cases)

    def result(self, result: Mapping[str, Any]) -> None:
        """If one run judges a case twice, a failure stands."""
        if self._writer and result["id"] not in self._failed:
            self._writer.result(result)
        self._left.pop(result["id"], None)
        if Verdict(result["verdict"]).failed:
            self._failed.add(result["id"])

    def cause(self, suite: str, fault: str, ids: Sequence[str], cause: Mapping[str, Any]) -> None:
        if self._writer:
            self._writer.cause(suite, fault, ids, cause)

    def pass_over(self, ids: Iterable[str], reason: str) -> None:
        """Those of them that have a result keep it."""
        left = dict.fromkeys((id for id in ids if id in self._left), reason)
        self._left |= left
        if self._writer:
            self._writer.not_run(left, reason)

    def end(self, ending: Ending, message: str | None = None) -> None:
        self.ending = Ending.FAIL_FAST if ending is Ending.FINISHED and self.stopped and self._left else ending
        writer, self._writer = self._writer, None
        if writer:
            # The error that ended the run is the one to report, and may be this same full disk.
            with closing(writer), suppress(*([BadInput] if ending is Ending.ERROR else [])):
                writer.end(self.ending, message)
