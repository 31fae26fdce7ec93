"""Reads a record: all but its results at once, and those one at a time."""

import codecs
import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from kernvet.core.result import BadInput, Remedy
from kernvet.records.format import NAME, VERSION, Ending, Fields, why_not_run
from kernvet.records.homes import Home
from kernvet.records.migration import migrate

# How the writer starts a result. The first pass takes the id from it, and leaves the rest of the line unparsed.
RESULT = re.compile(rb'\{"kind":"result","id":"([^"\\]*)",')
LONGEST_HEADER = 2**24  # bytes: more than a command line can hold, so a huge file of another kind is not read in
BUFFER = 2**20
MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)

_decode = json.JSONDecoder().decode


class Record:
    """Raises BadInput if the file cannot be read, is not a record, is of a newer format or is damaged.

    If it is read `for_sharing`, its home folder is written as ~, and the host is left out.
    """

    def __init__(self, path: str, *, for_sharing: bool = False) -> None:
        self.path = path
        self.plan: dict[str, Fields] = {}  # by id, in the order planned
        self.causes: list[Fields] = []  # each with the `ids` of the results that it explains
        self.resumptions: list[Fields] = []  # the header of each later run that went on with it
        self.end: Fields | None = None  # None if the run was killed, or is still going
        self.torn = False  # whether a last line was cut short, and left out
        self.judged: dict[str, int] = {}  # for each id that has a result, its line
        self.gone: set[str] = set()  # the ids that a resumed batch does not have any more
        self._reasons: dict[str, str] = {}
        self._causes: list[tuple[int, Fields]] = []
        with self._reported():
            self._file = _rewindable(path)
            weakref.finalize(self, self._file.close)
            self.header = header_of(first := self._file.readline(LONGEST_HEADER), path)
            self._shown = Home(self.header["environment"]).in_json if for_sharing else None
            if self._shown:
                self.header, self.path = header_of(self._shown(first), path), Home().in_text(path)
                self.header["environment"].pop("host", None)
            self._index()

    @property
    def finished(self) -> bool:
        """Whether the run came to its own end."""
        return self.ending == Ending.FINISHED

    @property
    def ending(self) -> str | None:
        return None if self.end is None else str(self.end.get("ending"))

    @property
    def not_run(self) -> dict[str, str]:
        """For each planned case that has no result, why."""
        reason = why_not_run(self.ending)
        return {id: self._reasons.get(id, reason) for id in self.plan if id not in self.judged}

    def results(self) -> Iterator[Fields]:
        """Those that stand, as `Result.to_json()` has them, with their causes. One pass may be under way at a time."""
        standing = set(self.judged.values())
        causes = {id: found["cause"] for found in reversed(self.causes) for id in found["ids"]}
        with self._reported():
            self._file.seek(0)
            for number, text in enumerate(self._lines(), 1):
                if number in standing:
                    try:
                        result = _result(_decode(text.decode()))
                    except MALFORMED:
                        raise self._damaged(number) from None
                    try:
                        migrate("result", result)
                    except MALFORMED:
                        raise self.malformed(result["id"]) from None
                    result["cause"] = causes.get(result["id"], result.get("cause"))
                    yield result

    def malformed(self, id: str) -> BadInput:
        """For a reader that finds a case's fields wanting."""
        place = f"{self.path}:{self.judged.get(id, 2)}"
        return BadInput(f"{place} is damaged: {id} has a field that is missing or of another type.")

    def _lines(self) -> Iterable[bytes]:
        return map(self._shown, self._file) if self._shown else self._file

    def _index(self) -> None:
        for number, text in enumerate(self._lines(), 2):
            if not text.endswith(b"\n") and not is_whole(text):
                self.torn = bool(text.strip())
                break
            try:
                if start := RESULT.match(text):
                    self.judged[start[1].decode()] = number
                elif text.strip():
                    self._enter(_decode(text.decode()), number)
            except MALFORMED:
                raise self._damaged(number) from None
        for number, found in self._causes:
            ids = [id for id in found["ids"] if self.judged.get(id, number) < number]
            self.causes += [found | {"ids": ids}] if ids or not found["ids"] else []

    def _enter(self, fields: Fields, number: int) -> None:
        migrate(kind := fields.pop("kind"), fields)
        match kind:
            case "result":
                self.judged[_text(fields["id"])] = number
            case "plan":
                for case in fields["cases"]:
                    self.plan[_text(case["id"])] = case
                    self.judged.pop(case["id"], None)
            case "cause":
                self._causes.append((number, fields | {"ids": [*map(_text, fields["ids"])], "cause": fields["cause"]}))
            case "not_run":
                self._reasons.update(dict.fromkeys(fields["ids"], _text(fields["reason"])))
                self.gone.update(fields["ids"] if fields["gone"] else ())
            case "end":
                self.end = fields
            case "resume":
                self.resumptions.append(_readable(fields, self.path))
                self.end, self._reasons, self.gone = None, {}, set()
            case "header":
                raise BadInput(f"{self.path}:{number} starts a second record. Keep each in a file of its own.")

    def _damaged(self, number: int) -> BadInput:
        return BadInput(f"{self.path}:{number} is damaged: it is not a line of a record.")

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BadInput(f"The record {self.path} cannot be read: {error.strerror}.") from None


def record_files(paths: Iterable[str]) -> list[str]:
    """A folder stands for each .jsonl file below it. A file that is named twice counts once."""
    files = []
    for path in paths:
        found = sorted(map(str, Path(path).rglob("*.jsonl"))) if os.path.isdir(path) else [path]
        if not found:
            raise BadInput(f"The folder {path} holds no record: no name in it ends in .jsonl.", remedy=Remedy.RECORD)
        files += found
    return list({os.path.realpath(file): file for file in files}.values())


def header_of(text: bytes, path: str) -> Fields:
    if not text:
        raise BadInput(f"{path} is empty: no run has written a record to it.")
    fields = json.loads(text.removeprefix(codecs.BOM_UTF8)) if is_whole(text) else {}
    if fields.get("format") != NAME:
        hint = "It holds what --json prints. " if "verdict" in fields else ""
        raise BadInput(f"{path} is not a record: it does not start with a header. {hint}Make one with --record FILE.")
    fields.pop("kind", None)
    return _readable(fields, path)


def is_whole(text: bytes) -> bool:
    """No part of a JSON object is one."""
    try:
        return isinstance(_decode(text.decode("utf-8-sig")), dict)
    except MALFORMED:
        return False


def _readable(header: Fields, path: str) -> Fields:
    parts = {name: part if isinstance(part := header.get(name), dict) else {} for name in ("environment", "settings")}
    if not isinstance(version := header.get("version"), int) or version > VERSION:
        maker = f"kernvet {parts['environment'].get('kernvet', 'of a later version')}"
        raise BadInput(
            f"{path} is a record of format version {version}, written by {maker}. "
            f"This kernvet reads up to version {VERSION}: upgrade it."
        )
    return header | parts


def _result(result: Fields) -> Fields:
    del result["kind"]
    _text(result["verdict"])
    return result


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value


def _rewindable(path: str) -> IO[bytes]:
    """A pipe, as in `<(zcat main.jsonl.gz)`, can be read only once."""
    file = open(path, "rb", buffering=BUFFER)  # noqa: SIM115
    if file.seekable():
        return file
    copy = tempfile.TemporaryFile(buffering=BUFFER)  # noqa: SIM115
    with file:
        shutil.copyfileobj(file, copy)
    copy.seek(0)
    return copy
