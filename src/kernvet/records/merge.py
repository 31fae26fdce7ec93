"""Several records as one run: shards, machines and repeats."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path

from kernvet.core.result import BadInput, Verdict, rate
from kernvet.records.format import Ending, Fields
from kernvet.records.reader import Record
from kernvet.records.row import FAILED, JUDGED, NOT_RUN, Attempt, Attempts

ORDER = (*(verdict.value for verdict in Verdict), NOT_RUN)


class Merged:
    """It holds one record at a time, so `records` may open them as it goes."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.cases: dict[str, list[Attempt]] = {}
        self.devices: set[str] = set()
        self.records: list[Fields] = []
        for record in records:
            self._add(record)

    def _add(self, record: Record) -> None:
        for id, attempt in (attempts := Attempts(record)):
            self.cases.setdefault(id, []).append(attempt)
        self.devices |= attempts.devices
        counts = {"results": len(record.judged), "not_run": len(record.not_run), "devices": sorted(attempts.devices)}
        ending = {"ending": record.ending, "message": (record.end or {}).get("message")}
        self.records.append({"path": record.path, "environment": record.header["environment"], **counts, **ending})

    @property
    def cut_short(self) -> list[Fields]:
        """The records whose very plan may be incomplete."""
        return [record for record in self.records if record["ending"] not in (Ending.FINISHED, Ending.FAIL_FAST)]

    def platforms(self) -> list[Fields]:
        """For each device, how many attempts had each verdict."""
        counts = defaultdict[str, Counter[str]](Counter)
        pairs = Counter((attempt.device, attempt.verdict) for attempts in self.cases.values() for attempt in attempts)
        for (device, verdict), count in pairs.items():
            counts[device][verdict] = count
        return [_tally(device, verdicts) for device, verdicts in sorted(counts.items())]


def by_platform(attempts: Sequence[Attempt]) -> list[Fields]:
    devices = sorted({attempt.device for attempt in attempts})
    return [_tally(device, Counter(a.verdict for a in attempts if a.device == device)) for device in devices]


def _tally(device: str, verdicts: Counter[str]) -> Fields:
    failed, runs = (sum(verdicts[verdict] for verdict in kinds) for kinds in (FAILED, JUDGED))
    ordered = {verdict: verdicts[verdict] for verdict in sorted(verdicts, key=rank)}
    failures = asdict(rate("any failure", failed, runs)) if runs else None
    return {"platform": device or None, "verdicts": ordered, "rate": failures}


def rank(verdict: str) -> int:
    """The worst is first, and a verdict of a later kernvet last."""
    return ORDER.index(verdict) if verdict in ORDER else len(ORDER)


def record_files(paths: Iterable[str]) -> list[str]:
    """A folder stands for each .jsonl file below it. A file that is named twice counts once."""
    files = []
    for path in paths:
        found = sorted(map(str, Path(path).rglob("*.jsonl"))) if os.path.isdir(path) else [path]
        if not found:
            raise BadInput(f"The folder {path} holds no record: no name in it ends in .jsonl.")
        files += found
    return list({os.path.realpath(file): file for file in files}.values())
