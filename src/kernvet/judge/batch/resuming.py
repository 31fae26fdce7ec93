"""A batch's record, which a later run can go on with."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kernvet.judge.batch.executor import UNFINISHED
from kernvet.records.format import Fields
from kernvet.records.header import header
from kernvet.records.logbook import Logbook
from kernvet.records.reading import Record
from kernvet.records.writing import Writer
from kernvet.results import BadInput, Verdict
from kernvet.runtime.caches import cache_folder

FREE = ("fail_fast", "save")  # the settings that bear on no result
KEPT_RECORDS = 32  # of the runs that named none
GONE = "it is no longer in the batch"


def default_record(*subject: object) -> str:
    """The same for the same command in the same folder."""
    folder = cache_folder("batches")
    path = (
        folder / f"{hashlib.sha256(json.dumps([os.getcwd(), *subject], default=str).encode()).hexdigest()[:16]}.jsonl"
    )
    with suppress(OSError):
        others = sorted(set(folder.glob("*.jsonl")) - {path}, key=os.path.getmtime, reverse=True)
        for old in others[KEPT_RECORDS - 1 :]:
            old.unlink()
    return str(path)


class Ledger(Logbook):
    def resume(self, command: Sequence[str], settings: Mapping[str, Any], cases: Sequence[Fields]) -> Iterator[Fields]:
        """In place of `begin` and `plan`. Yields the results that stand, and plans all other cases."""
        assert self.path is not None
        told, writer = header(command, settings), Writer(self.path)
        try:
            record = None if writer.is_empty else Record(self.path)
            if record:
                _require_same(record, told["settings"], cases)
            writer.resume(told)
        except BaseException:
            writer.close()
            raise
        self._writer, wanted = writer, {case["id"]: case for case in cases}
        self._left, self.planned = dict.fromkeys(wanted), len(wanted)
        known = record.plan if record else {}
        writer.plan(case for case in cases if known.get(case["id"]) != case)
        gone = [case for id, case in known.items() if id not in wanted]
        writer.plan(case for case in gone if record and case["id"] in record.judged)
        writer.not_run((case["id"] for case in gone), GONE)
        for result in record.results() if record else ():
            if known.get(id := result["id"]) == wanted.get(id, {}) and _is_finished(result):
                del self._left[id]
                self._failed |= {id} if Verdict(result["verdict"]).failed else set()
                yield result

    def is_left(self, id: str) -> bool:
        return id in self._left


def _is_finished(result: Fields) -> bool:
    return not (result.get("reason") or "").startswith(UNFINISHED)


def _require_same(record: Record, settings: Fields, cases: Sequence[Fields]) -> None:
    remedy = "Name another --record, or start again with --overwrite in place of --resume."
    before, now = _flat(record.header["settings"]), _flat(settings)
    if changed := [name for name in now if name not in FREE and before.get(name, now[name]) != now[name]]:
        told = "; ".join(f"{name} was {json.dumps(before[name])} and is {json.dumps(now[name])}" for name in changed)
        raise BadInput(f"{record.path} was judged with other settings: {told}. {remedy}")
    if record.plan and cases and not any(case["id"] in record.plan for case in cases):
        folder = record.header["environment"].get("folder")
        hint = f" It was made in {folder}, and ids are relative to that." if folder != os.getcwd() else ""
        raise BadInput(f"{record.path} has none of these candidates.{hint} {remedy}")


def _flat(settings: Fields) -> Fields:
    return {name: value for name, value in settings.items() if name != "plan"} | (settings.get("plan") or {})
