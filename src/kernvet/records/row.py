"""One case of a record, as `diff`, `score` and the reports read it, in a few hundred bytes."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from kernvet.core.result import UNTRIED, Code, Status, Verdict
from kernvet.records.format import Fields
from kernvet.records.reader import MALFORMED, Record

NOT_RUN = "not_run"  # in place of a verdict
ORDER = (*(verdict.value for verdict in Verdict), NOT_RUN)
FAILED = frozenset(verdict.value for verdict in Verdict if verdict.failed)
FAULTY = FAILED | {Verdict.KNOWN.value}
JUDGED = FAULTY | {Verdict.PASS.value}
TURNED_OFF = (Code.SKIP, Code.PROBE)
LEFT_OUT = (*TURNED_OFF, Code.UNASKED, Code.FIRST_FAILURE)  # by the user's choice

Shared = TypeVar("Shared")
States = tuple[tuple[str, str, str | None], ...]  # each probe, its status and its code
Left = tuple[str, str | None]  # something unchecked: its code and its probe
_state = itemgetter("probe", "status", "code")


def rank(verdict: str) -> int:
    """The worst is first, and a verdict of a later kernvet last."""
    return ORDER.index(verdict) if verdict in ORDER else len(ORDER)


def by_probe(unchecked: Iterable[Left], skipped: Mapping[str, str | None]) -> Iterator[Left]:
    """An entry that is of no one probe stands for all that were skipped with its code."""
    for code, probe in unchecked:
        alike: list[str | None] = [] if probe else [name for name, why in skipped.items() if why == code]
        yield from ((code, name) for name in alike or [probe])


@dataclass(frozen=True, eq=False)
class Terms:
    """What a case was held to, and how its probes came out. Results that are alike in these share one."""

    run: Mapping[str, Any]  # the run's settings
    settings: Mapping[str, Any]  # with the case's own
    ran: frozenset[str]
    failed: frozenset[str]  # also those that --allow excused
    skipped: Mapping[str, str | None]  # each with its code

    @classmethod
    def of(cls, run: Mapping[str, Any], own: Mapping[str, Any], probes: States) -> "Terms":
        """The run's choices come first, and its lists add to the case's."""
        settings = {**own, **{name: value for name, value in run.items() if value is not None and value is not False}}
        for name in ("allow", "require"):
            settings[name] = {*(run.get(name) or ()), *(own.get(name) or ())} - {"inconclusive"}
        ran = frozenset(name for name, status, _ in probes if status != Status.SKIPPED)
        failed = frozenset(name for name, status, _ in probes if status == Status.FAILED)
        return cls(run, settings, ran, failed, {name: code for name, _, code in probes if name not in ran})

    def skipped_for(self, *codes: Code) -> frozenset[str]:
        """Timing aside, which a pass does not need."""
        return frozenset(name for name, code in self.skipped.items() if code in codes and name != "timing")


class Failure(NamedTuple):
    """The worst finding, and what the others add."""

    verdict: str  # also of a known one
    probe: str
    message: str
    replay: str
    needs: frozenset[str]  # the probes that showed the findings
    excuses: frozenset[str] | None  # the probes whose --allow would have made it a pass; None if none would


class Speed(NamedTuple):
    median: float
    low: float
    high: float
    baseline: str
    reduced: bool
    pairs: int
    seconds: float  # the candidate's median time, and then the spread of its times
    std: float
    least: float
    most: float


@dataclass(slots=True)
class Row:
    """A result, or a case that was planned and has none."""

    id: str
    verdict: str
    reason: str | None
    group: str  # its suite, or its problem
    of_suite: bool
    platform: str
    device: str  # empty if the record does not show it
    seed: int | None
    knobs: tuple[str, ...]  # with their values, all that makes it this case, at the sizes given
    values: tuple[Any, ...]
    swept: tuple[str, ...]
    cut: Mapping[str, int] | None  # the sizes that were reduced, as used
    terms: Terms
    failure: Failure | None
    error: float | None
    speed: Speed | None
    allclose: bool | None
    interpreted: bool
    kernel_ran: bool | None
    unchecked: tuple[Left, ...]
    limits: tuple[str, ...]  # their names

    @property
    def config(self) -> dict[str, Any]:
        return dict(zip(self.knobs, self.values, strict=True))


def rows(record: Record) -> Iterator[tuple[Row, Fields]]:
    """The results, and then what was not run. Each comes with its fields, for a report that shows its evidence."""
    projection = _Projection(record)
    for fields in record.results():
        yield projection.row(fields), fields
    for id, reason in record.not_run.items():
        fields = record.plan[id] | {"verdict": NOT_RUN, "reason": reason}
        yield projection.row(fields), fields


class _Projection:
    """Keeps once what the rows of a record have in common."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._terms: dict[tuple[str | None, States], Terms] = {}
        self._shared: dict[Any, Any] = {}
        self._platform: tuple[Fields | None, str] = None, ""  # the last, since the next is nearly always the same

    def row(self, fields: Fields) -> Row:
        try:
            return self._row(fields)
        except (*MALFORMED, OverflowError):
            raise self._record.malformed(fields["id"]) from None

    def _row(self, fields: Fields) -> Row:
        get, config, terms = fields.get, _config(fields), self._terms_of(fields)
        return Row(
            fields["id"],
            sys.intern(fields["verdict"]),
            (reason := get("reason")) and sys.intern(reason),
            sys.intern(get("suite") or get("problem") or ""),
            bool(get("suite")),
            self._spelled(platform := get("platform") or {}),
            sys.intern(platform.get("device", "")),
            get("seed"),
            self._share(tuple(config)),
            tuple([sys.intern(value) if type(value) is str else value for value in config.values()]),
            self._share(tuple(get("swept") or ())),
            {name: int(size["used"]) for name, size in fields["reduced"].items()} if get("reduced") else None,
            terms,
            self._failure(fields, terms) if get("findings") else None,
            None if (error := get("error")) is None else float(error),
            _speed(speedup) if (speedup := get("speedup")) else None,
            allclose if isinstance(allclose := get("allclose"), bool) else None,
            bool(get("interpreted")),
            get("kernel_ran"),
            self._share(tuple([(each["code"], each.get("probe")) for each in get("unchecked") or ()])),
            self._share(tuple([each["name"] for each in get("limits") or ()])),
        )

    def _share(self, value: Shared) -> Shared:
        return self._shared.setdefault(value, value)

    def _spelled(self, platform: Fields) -> str:
        if platform != self._platform[0]:
            parts = (str(name) if key == "device" else f"{key} {name}" for key, name in platform.items())
            self._platform = platform, sys.intern(", ".join(parts))
        return self._platform[1]

    def _terms_of(self, fields: Fields) -> Terms:
        own = self._record.plan.get(fields["id"], fields).get("settings")
        probes = tuple(map(_state, fields.get("probes") or ()))
        if (terms := self._terms.get(key := (own and repr(own), probes))) is None:
            terms = self._terms[key] = Terms.of(self._record.header["settings"], own or {}, probes)
        return terms

    def _failure(self, fields: Fields, terms: Terms) -> Failure:
        findings, worst = fields["findings"], fields["findings"][0]
        probes = frozenset(found["probe"] for found in findings)
        named = probes | {found.get("case", "").partition("/")[0] for found in findings}
        firm = any(found.get("verdict") == Verdict.CHEAT or found.get("given_size") == UNTRIED for found in findings)
        in_doubt = fields.get("doubt") or Code.FIRST_FAILURE in terms.skipped.values()
        return Failure(
            sys.intern(worst.get("verdict", fields["verdict"])),
            sys.intern(worst["probe"]),
            str(worst["message"]),
            str(worst["replay"]),
            self._share(named & {*terms.ran, *terms.skipped}),
            None if firm or in_doubt else self._share(probes),
        )


def _config(fields: Fields) -> Fields:
    config = {**(fields.get("config") or {})}
    if reduced := fields.get("reduced"):
        config |= {name: size["given"] for name, size in reduced.items()}
    if environment := fields.get("environment"):
        config |= {f"${name}": value for name, value in environment.items()}
    if mode := fields.get("mode"):
        config["--mode"] = mode
    return config


def _speed(speedup: Fields) -> Speed:
    ratios = float(speedup["median"]), float(speedup["low"]), float(speedup["high"])
    how = sys.intern(speedup.get("baseline", "eager")), bool(speedup.get("reduced")), int(speedup.get("pairs", 0))
    seconds = float(speedup.get("candidate_seconds", "nan"))
    if not (times := [*map(float, speedup.get("candidate_times") or ())]):
        return Speed(*ratios, *how, seconds, 0.0, seconds, seconds)
    std = math.dist(times, [math.fsum(times) / len(times)] * len(times)) / math.sqrt(len(times))
    return Speed(*ratios, *how, seconds, std, min(times), max(times))
