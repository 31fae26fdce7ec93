"""A batch's record, which a later run can go on with."""

import hashlib
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from kernvet.core.caches import cache_folder
from kernvet.core.result import BadInput, Verdict
from kernvet.process import reads
from kernvet.records.format import PACKAGES, Fields, header
from kernvet.records.reader import Record
from kernvet.records.writer import Logbook, Writer

FREE = ("fail_fast", "save")  # the settings that bear on no result
KEPT_RECORDS = 32  # of the runs that named none
SPARED_SECONDS = 24 * 3600  # and all that are newer than this, which may be shards that still run
GONE = "it is no longer in the batch"
REMEDY = "Start again without --resume; a --record then needs another name, or --overwrite."


def default_record(*subject: object) -> str:
    """The same for the same command in the same folder."""
    folder = cache_folder("batches")
    path = (
        folder / f"{hashlib.sha256(json.dumps([os.getcwd(), *subject], default=str).encode()).hexdigest()[:16]}.jsonl"
    )
    with suppress(OSError):
        others = sorted(set(folder.glob("*.jsonl")) - {path}, key=os.path.getmtime, reverse=True)
        for old in others[KEPT_RECORDS - 1 :]:
            if time.time() - old.stat().st_mtime > SPARED_SECONDS:
                old.unlink()
    return str(path)


class Ledger(Logbook):
    def __init__(self, path: str, *, overwrite: bool, fail_fast: bool) -> None:
        super().__init__(path, overwrite=overwrite, fail_fast=fail_fast)
        self._devices: set[str] = set()  # of the results that were resumed

    def resume(self, command: Sequence[str], settings: Mapping[str, Any], cases: Sequence[Fields]) -> Iterator[Fields]:
        """In place of `begin` and `plan`. Yields the results that stand, and plans all other cases."""
        writer, record = self._reopen(header(command, settings), cases)
        wanted, known = {case["id"]: case for case in cases}, record.plan if record else {}
        self._left, self.planned = dict.fromkeys(wanted), len(wanted)
        stamp = cache(reads.stamp)
        same = {id for id in (record.judged if record else ()) if _made_alike(known.get(id, {}), wanted.get(id, {}))}
        writer.plan(case for id, case in wanted.items() if known.get(id) != case and id not in same)
        gone = [case for id, case in known.items() if id not in wanted]
        writer.plan(case for case in gone if record and case["id"] in record.judged)
        writer.not_run((case["id"] for case in gone), GONE, gone=True)
        for result in record.results() if record else ():
            if (id := result["id"]) not in same:
                continue
            if known[id] != wanted[id]:  # as in the spelling of a path
                writer.plan([wanted[id]])
                writer.result(result)
            if any(stamp(read["path"]) != read["stamp"] for read in result.get("reads", ())):
                writer.plan([wanted[id]])
            elif _is_finished(result):
                del self._left[id]
                self._failed |= {id} if Verdict(result["verdict"]).failed else set()
                self._devices |= {result.get("platform", {}).get("device", "")} - {""}
                yield result

    def _reopen(self, told: Fields, cases: Sequence[Fields]) -> tuple[Writer, Record | None]:
        writer = Writer(str(self.path))
        try:
            if record := None if writer.is_empty else Record(writer.path):
                _require_same(record, told, cases)
            writer.resume(told)
        except BaseException:
            writer.close()
            raise
        self._writer = writer
        return writer, record

    def is_left(self, id: str) -> bool:
        return id in self._left

    def require_device(self, device: str | None) -> None:
        """`--device auto` is the CPU where a GPU is missing or dead, and the two must not share a score."""
        if device and (others := [name for name in self._devices if name.startswith("CPU") != (device == "cpu")]):
            raise BadInput(f"{self.path} was judged on {min(others)}, and the device here is {device}. {REMEDY}")

    def confirm(self, case: Fields, digest: str) -> None:
        """Before its result. If its files changed after it was planned, no one knows which of them were judged."""
        if digest != case["digest"] and self._writer:
            self._writer.plan([case | {"digest": None}])


def _made_alike(old: Fields, new: Fields) -> bool:
    return bool(old and new) and all(old.get(name) == new.get(name) for name in ("digest", "settings"))


def _is_finished(result: Fields) -> bool:
    """Not if no probe was put: a problem may be broken for want of a package, or of memory."""
    return result["verdict"] != Verdict.INCONCLUSIVE or bool(result.get("probes"))


def _require_same(record: Record, told: Fields, cases: Sequence[Fields]) -> None:
    before, now = _terms(record.header), _terms(told)
    if changed := [name for name in now if name not in FREE and before.get(name, now[name]) != now[name]]:
        said = "; ".join(f"{name} was {json.dumps(before[name])} and is {json.dumps(now[name])}" for name in changed)
        raise BadInput(f"{record.path} was judged with other settings: {said}. {REMEDY}")
    if record.plan and cases and not any(case["id"] in record.plan for case in cases):
        folder = record.header["environment"].get("folder")
        hint = f" It was made in {folder}, and ids are relative to that." if folder != os.getcwd() else ""
        raise BadInput(f"{record.path} has none of these candidates.{hint} {REMEDY}")


def _terms(header: Fields) -> Fields:
    settings = header["settings"] | (header["settings"].get("plan") or {})
    versions = {name: value for name, value in header["environment"].items() if name in ("kernvet", *PACKAGES)}
    return versions | {name: value for name, value in settings.items() if name != "plan"}
