"""Writes a record. Each line is with the operating system before the next case starts."""

import errno
import fcntl
import os
import stat
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import Any, Self

from kernvet.core.result import BadInput, Verdict
from kernvet.records.format import Ending, Fields, header, line, now, why_not_run
from kernvet.records.reader import header_of, is_whole

CHUNK = 1000  # cases on one line, so that no line grows with the run
SYNC_SECONDS = 1.0  # a machine that loses power loses no more than the results of about this long
BLOCK = 2**16


class Writer:
    """Holds the record's lock until it is closed. Whatever cannot be written raises BadInput."""

    def __init__(self, path: str) -> None:
        """Changes nothing that is there: `begin` or `resume` comes next."""
        self.path, self._synced, self._torn = path, time.monotonic(), False
        self._held: list[bytes] | None = None  # the first lines, while the record that they will replace stands
        with self._reported():
            if not os.path.lexists(folder := os.path.dirname(path) or os.curdir):
                os.makedirs(folder, exist_ok=True)
            self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        self._regular = stat.S_ISREG(os.fstat(self._file).st_mode)
        self._lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        self.close()

    def close(self) -> None:
        os.close(self._file)

    @property
    def is_empty(self) -> bool:
        return not (self._regular and os.fstat(self._file).st_size)

    def begin(self, header: Fields, *, overwrite: bool = False, remedy: str = "add --overwrite") -> None:
        """An earlier record stands until there is a result, or the run has finished without one."""
        if not self.is_empty:
            if not self._is_a_record():
                raise BadInput(f"{self.path} exists and is not a record, so it is left as it is. Name another file.")
            if not overwrite:
                raise BadInput(f"{self.path} already holds a record. Name another file, or {remedy}.")
            self._held = []
        self._write(line("header", header))

    def _replace(self) -> None:
        """The earlier record gives way to what was held back."""
        if (held := self._held) is not None:
            with self._reported():
                os.ftruncate(self._file, 0)
            self._held = None
            self._write(b"".join(held))

    def resume(self, header: Fields) -> None:
        """Goes on after the last whole line. Read the record first: the lock is held, so it cannot change."""
        if self.is_empty:
            return self.begin(header)
        with self._reported(), open(self.path, "rb") as file:
            header_of(file.readline(), self.path)
            self._mend()
        self._write(line("resume", header))

    def plan(self, cases: Iterable[Mapping[str, Any]]) -> None:
        """A case that is planned again loses the result that it had."""
        self._write(b"".join(line("plan", {"cases": chunk}) for chunk in _chunks(cases)))

    def result(self, result: Mapping[str, Any]) -> None:
        self._replace()
        self._write(line("result", {"id": result["id"], **result}))

    def cause(self, suite: str, verdict: str, subject: str, ids: Sequence[str], cause: Mapping[str, Any]) -> None:
        fault = {"fault": f"{verdict} ({subject})", "verdict": verdict, "subject": subject}
        self._write(line("cause", {"suite": suite, **fault, "ids": list(ids), "cause": cause}))

    def not_run(self, ids: Iterable[str], reason: str, *, gone: bool = False) -> None:
        """Cases that are `gone` were planned by an earlier run, and this one does not have them."""
        self._write(b"".join(line("not_run", {"reason": reason, "gone": gone, "ids": chunk}) for chunk in _chunks(ids)))

    def end(self, ending: Ending, message: str | None = None) -> None:
        if ending is Ending.FINISHED:
            self._replace()
        self._write(line("end", {"ending": ending, "message": message, "ended": now()}), sync=True)

    def _write(self, data: bytes, sync: bool = False) -> None:
        if self._held is not None:
            return self._held.append(data)
        with self._reported():
            if self._torn and self._regular:
                self._mend()
            self._torn, left = True, memoryview(data)  # an interrupt or a full disk may stop it halfway
            while left:
                left = left[os.write(self._file, left) :]
            self._torn = False
            if self._regular and (sync or time.monotonic() - self._synced > SYNC_SECONDS):
                os.fsync(self._file)
                self._synced = time.monotonic()

    def _mend(self) -> None:
        """Ends the last line if the reader takes it for whole, and drops it if not."""
        start = size = os.fstat(self._file).st_size
        while start and b"\n" not in (block := os.pread(self._file, min(BLOCK, start), max(start - BLOCK, 0))):
            start -= len(block)
        start -= len(block.rpartition(b"\n")[2]) if start else 0
        if is_whole(os.pread(self._file, size - start, start)):
            os.write(self._file, b"\n")
        else:
            os.ftruncate(self._file, start)

    def _is_a_record(self) -> bool:
        with self._reported():
            return b'"kind":"header"' in os.pread(self._file, BLOCK, 0).partition(b"\n")[0].replace(b" ", b"")

    def _lock(self) -> None:
        with suppress(OSError):  # some network file systems have no locks
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB if self._regular else fcntl.LOCK_UN)
            except BlockingIOError:
                self.close()
                raise BadInput(f"Another run is writing {self.path}. Give each run a record of its own.") from None

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            advice = " The results already in it are kept. Make room on its disk, or name another file." * full
            raise BadInput(f"The record {self.path} cannot be written: {error.strerror}.{advice}") from None


def _chunks(items: Iterable[Any]) -> Iterator[list[Any]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, CHUNK)), [])


class Logbook:
    """What a run planned and judged, and how it ended. With a record, it raises BadInput if that cannot be written."""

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

    def cause(self, suite: str, verdict: str, subject: str, ids: Sequence[str], cause: Mapping[str, Any]) -> None:
        if self._writer:
            self._writer.cause(suite, verdict, subject, ids, cause)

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
