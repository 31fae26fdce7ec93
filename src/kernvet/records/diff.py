"""Compares two runs, case by case and platform by platform."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache

from kernvet.core.options import as_flag
from kernvet.core.result import PRECISIONS, ExitCode, rate
from kernvet.records.format import Ending, Fields
from kernvet.records.reader import Record
from kernvet.records.row import FAILED, FAULTY, JUDGED, LEFT_OUT, NOT_RUN, Row, Terms, rank, rows

LADDER = (None, *PRECISIONS)
DEMANDS = ("backward", "deterministic", "nonfinite", "target", "graph", "require_kernel")
LIMITS = {"timeout": "hang", "compile_timeout": "hang", "memory_limit": "crash"}  # and the verdict that each can cause
NOTABLE_ERROR = 0.25  # of the allowance: below this, another order of summation alone can double an error
LEAST_RISE = 0.1  # of the allowance: close to it, half of the room that is left is next to nothing
SLOWDOWN = 1.1  # two runs differ by more than the samples within each, which are all that their intervals know
CPU = "CPU"  # how its name starts
Rows = Sequence[Row]  # of one case


class Merged:
    """Several records as one run: shards, machines and repeats. It holds one at a time."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.cases: dict[str, list[Row]] = {}
        self.devices: set[str] = set()
        self.records: list[Fields] = []
        for record in records:
            self._add(record)

    def _add(self, record: Record) -> None:
        found = sorted((row for row, _ in rows(record)), key=lambda row: not row.device)
        devices = {row.device for row in found} - {""}
        for row in found:
            if not row.device and len(devices) == 1:  # a gated case never reached the device
                row.device = min(devices)
            self.cases.setdefault(row.id, []).append(row)
        self.devices |= devices
        counts = {"results": len(record.judged), "not_run": len(record.not_run), "devices": sorted(devices)}
        ending = {"ending": record.ending, "message": (record.end or {}).get("message")}
        self.records.append({"path": record.path, "environment": record.header["environment"], **counts, **ending})

    @property
    def cut_short(self) -> list[Fields]:
        """The records whose very plan may be incomplete."""
        return [record for record in self.records if record["ending"] not in (Ending.FINISHED, Ending.FAIL_FAST)]

    def platforms(self) -> list[Fields]:
        return by_platform([row for rows in self.cases.values() for row in rows])


def by_platform(rows: Rows) -> list[Fields]:
    """For each device, how many rows had each verdict."""
    devices = sorted({row.device for row in rows})
    return [_tally(device, Counter(row.verdict for row in rows if row.device == device)) for device in devices]


def _tally(device: str, verdicts: Counter[str]) -> Fields:
    failed, runs = (sum(verdicts[verdict] for verdict in kinds) for kinds in (FAILED, JUDGED))
    ordered = {verdict: verdicts[verdict] for verdict in sorted(verdicts, key=rank)}
    failures = asdict(rate("any failure", failed, runs)) if runs else None
    return {"platform": device or None, "verdicts": ordered, "rate": failures}


@dataclass
class Diff:
    """Plain data, and all of it JSON. Each mapping is by id."""

    new: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    still: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)  # may also be new or still failing, on another platform or config
    why: dict[str, str] = field(default_factory=dict)  # of those not run
    failures: dict[str, Fields] = field(default_factory=dict)  # of the new and the still failing
    changed: dict[str, Fields] = field(default_factory=dict)
    drifting: dict[str, Fields] = field(default_factory=dict)
    slower: dict[str, Fields] = field(default_factory=dict)
    rates: dict[str, Fields] = field(default_factory=dict)  # of those that failed, and that one side has several times
    platforms: dict[str, list[Fields]] = field(default_factory=dict)  # by side, as are the records
    records: dict[str, list[Fields]] = field(default_factory=dict)
    cut_short: list[str] = field(default_factory=list)  # the paths of NEW's records that did not come to their end
    judged: int = 0  # cases of NEW

    @property
    def exit_code(self) -> ExitCode:
        if self.new:
            return ExitCode.FAILED
        return ExitCode.INCONCLUSIVE if self.not_run or self.cut_short or not self.judged else ExitCode.PASSED


def compare(base: Merged, new: Merged) -> Diff:
    diff = Diff(
        platforms={"base": base.platforms(), "new": new.platforms()},
        records={"base": base.records, "new": new.records},
        cut_short=[record["path"] for record in new.cut_short],
    )
    apart = len(base.devices) > 1 or len(new.devices) > 1  # else the two sides meet, whichever their devices are
    for id in new.cases | base.cases:
        case = _Case(diff, id, base.cases.get(id, ()), new.cases.get(id, ()))
        if len(case.base) == len(case.new) == 1 and passes_again(case.base[0], case.new[0]):  # most do, so be quick
            diff.judged += 1
            case.trends(case.base, case.new)
        else:
            case.enter(apart)
    return diff


@dataclass(slots=True)
class _Case:
    diff: Diff
    id: str
    base: Rows
    new: Rows
    standing: str | None = None

    def enter(self, apart: bool) -> None:
        diff, id, gaps = self.diff, self.id, []
        for device, base, new in self._lanes() if apart else [("", self.base, self.new)]:
            if why := gap(base, new):
                gaps.append(f"on {device}: {why}" if device else why)
            self._weigh([a for a in base if a.verdict in JUDGED], [a for a in new if a.verdict in JUDGED])
        if gaps:
            diff.not_run.append(id)
            diff.why[id] = "; ".join(gaps)
        failed = any(row.verdict in FAULTY for row in self.base)
        if self.standing:
            (diff.new if self.standing == "new" else diff.still).append(id)
        elif failed and not gaps and not any(row.verdict in FAULTY for row in self.new):
            diff.fixed.append(id)
        if (failed or self.standing) and max(len(self.base), len(self.new)) > 1:
            diff.rates[id] = {"base": by_platform(self.base), "new": by_platform(self.new)}
        diff.judged += any(row.verdict in JUDGED for row in self.new)

    def _lanes(self) -> Iterator[tuple[str, Rows, Rows]]:
        """What BASE never brought to a device is answered by any."""
        for device in sorted({row.device for row in (*self.base, *self.new)}):
            base, new = ([row for row in side if row.device == device] for side in (self.base, self.new))
            if device or new or not self.new:
                yield device, base, new

    def _weigh(self, base: Rows, new: Rows) -> None:
        faulty = [row for row in new if row.verdict in FAULTY]
        if not (faulty or any(old.verdict in FAULTY or changed_knobs(old, now) for old in base for now in new[:1])):
            self.trends(base, new)
        for row in faulty:
            before = [old for old in base if not changed_knobs(old, row)]
            if standing := _standing(before, row):
                self._fails(standing, before, row)
            if standing == "still" and (change := change_of(before, new)):
                self.diff.changed.setdefault(self.id, change)

    def _fails(self, standing: str, before: Rows, row: Row) -> None:
        if self.standing in (standing, "new"):
            return
        self.standing, failure = standing, row.failure
        told = {name: getattr(failure, name, None) for name in ("probe", "message", "replay")}
        was = worst(before).verdict if before else None
        self.diff.failures[self.id] = {"base": was, "new": row.verdict, "platform": row.device or None, **told}

    def trends(self, base: Rows, new: Rows) -> None:
        if drift := drift_of(base, new):
            self.diff.drifting.setdefault(self.id, drift)
        if slowdown := slowdown_of(base, new):
            self.diff.slower.setdefault(self.id, slowdown)


def _standing(before: Rows, row: Row) -> str | None:
    """A declaration mends no failure, and does not excuse one in a case that passed."""
    verdicts = {old.verdict for old in before}
    if verdicts & FAILED:
        return "still"
    return "new" if row.verdict in FAILED or verdicts == {"pass"} else None


# Whether NEW answered the question that BASE put, for one case on one platform.


def changed_knobs(base: Row, new: Row) -> list[str]:
    """A knob that only one side has changes nothing: adding one leaves the others' draws where they were."""
    if base.knobs == new.knobs and base.values == new.values:
        return []
    after = new.config
    return [f"{k}={value} to {after[k]}" for k, value in base.config.items() if k in after and after[k] != value]


def passes_again(base: Row, new: Row) -> bool:
    alike = base.device == new.device and base.values == new.values and base.knobs == new.knobs
    return alike and base.verdict == new.verdict == "pass" and not weaker(base.terms, new.terms)


def gap(base: Rows, new: Rows) -> str | None:
    """Why NEW cannot speak for the case, if it cannot."""
    asked = [row for row in base if row.verdict in JUDGED]
    answers = [row for row in new if row.verdict in JUDGED]
    if not answers:
        return _unjudged(base, new, bool(asked))
    for question in asked:
        if all(_doubt(question, answer) for answer in answers):
            return _doubt(question, answers[0])
    return None


def _unjudged(base: Rows, new: Rows, lost: bool) -> str | None:
    """Nothing is lost by a case that is as unjudged as it was, or by a new one that a gate excludes."""
    if not new:
        return "NEW does not have it"
    before = {row.verdict for row in base} - {NOT_RUN} or {"skipped"}
    news = [row for row in new if lost or row.verdict not in before]
    if not news or (not lost and len(news) < len(new)):
        return None
    return news[0].reason if news[0].verdict == NOT_RUN else f"{news[0].verdict}: {news[0].reason or 'no reason given'}"


def _doubt(base: Row, new: Row) -> str | None:
    if changed := changed_knobs(base, new):
        return f"its config changed: {', '.join(changed)}"
    if new.verdict in FAULTY:
        return None
    doubts = list(weaker(base.terms, new.terms))
    if base.verdict in FAULTY:
        doubts = doubts or list(_missed(base, new))
    elif new.device.startswith(CPU) and base.device and not base.device.startswith(CPU):
        doubts.append(f"on {new.device} and not {base.device}")
    return f"judged only {'; '.join(doubts)}" if doubts else None


def _missed(base: Row, new: Row) -> Iterator[str]:
    """A pass mends a failure only where the failure would have shown."""
    if new.device != base.device and new.device and base.device:
        yield f"on {new.device} and not {base.device}"
    if new.seed != base.seed:
        yield f"with seed {new.seed}, where it failed with {base.seed}"
    if cut := [f"{name}={size}" for name, size in (new.cut or {}).items() if size != (base.cut or {}).get(name)]:
        yield f"reduced to {', '.join(cut)}"
    if base.failure and (absent := base.failure.needs - new.terms.ran):
        yield f"without {', '.join(sorted(absent))}, which found the failure"
    yield from easier(base.terms, new.terms, base.failure.verdict if base.failure else base.verdict)


@lru_cache(maxsize=1024)
def weaker(base: Terms, new: Terms) -> tuple[str, ...]:
    return tuple(_weaker(base, new))


def _weaker(base: Terms, new: Terms) -> Iterator[str]:
    before, after = base.settings, new.settings
    dropped = [name for name in DEMANDS if before.get(name) and not after.get(name)]
    if lost := (base.ran & new.skipped_for(*LEFT_OUT)).difference(dropped):
        yield f"without the {_probes(lost)}"
    if excused := after["allow"] - before["allow"]:
        yield f"with the {_probes(excused)} allowed to fail"
    if _rank(after.get("precision")) > _rank(before.get("precision")):
        yield f"at precision {after['precision']}"
    bounds = [name for name in ("atol", "rtol") if name in after]
    envelope = "atol" not in before and "rtol" not in before  # no pair of bounds is known to be as tight
    yield from (f"with --{name} {after[name]}" for name in bounds if envelope or after[name] > before.get(name, 0))
    yield from (f"without {as_flag(name)}" for name in dropped)
    if waived := before["require"] - after["require"]:
        yield f"without {as_flag('require', ','.join(sorted(waived)))}"


def easier(base: Terms, new: Terms, verdict: str) -> Iterator[str]:
    """What could hide a failure of this verdict, and is no loss otherwise."""
    before, after = base.settings, new.settings
    for name, caused in LIMITS.items():
        if caused == verdict and after.get(name, 0) > before.get(name, 0):
            yield f"with {as_flag(name)} {after[name]:g}"
    if before.get("target") and after.get("target") != before["target"]:
        yield f"with --target {after.get('target')}, where it failed with {before['target']}"
    if after.get("math_sdpa") and not before.get("math_sdpa"):
        yield "with --math-sdpa"
    if verdict == "flaky" and after.get("repeat", 1) < before.get("repeat", 1):
        yield f"without --repeat {before['repeat']}"


def _rank(precision: str | None) -> int:
    return LADDER.index(precision) if precision in LADDER else len(LADDER)


def _probes(names: frozenset[str] | set[str]) -> str:
    return f"{'probe' if len(names) == 1 else 'probes'} {', '.join(sorted(names))}"


# What got worse without a change of verdict. Each takes one case's rows on one platform.


def worst(rows: Rows) -> Row:
    return min(rows, key=lambda row: (rank(row.verdict), kind(row)))


def kind(row: Row) -> str:
    return f"{row.failure.verdict} ({row.failure.probe})" if row.failure else row.verdict


def change_of(base: Rows, new: Rows) -> Fields | None:
    """Of a case that fails on both sides: a kind of failure that BASE never had, or a rate beyond its interval."""
    before, after = ([row for row in side if row.verdict in FAULTY] for side in (base, new))
    kinds = set(map(kind, before))
    if unseen := [row for row in after if kind(row) not in kinds]:
        return {"base": kind(worst(before)), "new": kind(worst(unseen))}
    if len(before) < len(base) and rate("", len(after), len(new)).low > rate("", len(before), len(base)).high:
        return {"base": f"{len(before)} of {len(base)} runs", "new": f"{len(after)} of {len(new)} runs"}
    return None


def drift_of(base: Rows, new: Rows) -> Fields | None:
    """The error doubled, or took half of the room that was left. Of repeats, NEW's least against BASE's greatest."""
    after = min([row.error for row in new if row.error is not None], default=0.0)
    if after < NOTABLE_ERROR or not (errors := [row.error for row in base if row.error is not None]):
        return None
    before = max(errors)
    needed = max(LEAST_RISE * max(before, 1.0), min(before, (1 - before) / 2))
    return {"base": before, "new": after} if needed <= after - before < float("inf") else None


def slowdown_of(base: Rows, new: Rows) -> Fields | None:
    """The speedup is steadier than seconds on a busy machine. But it also falls when the reference gets quicker."""
    before, after = [a.speed for a in base if a.speed], [a.speed for a in new if a.speed]
    if not (before and after) or max([s.high for s in after]) * SLOWDOWN >= min([s.low for s in before]):
        return None
    slowest, quickest = min(before), max(after)
    alike = len({a.device for a in (*base, *new)}) == 1 and len({s.baseline for s in (*before, *after)}) == 1
    if not alike or quickest.seconds <= slowest.seconds or not quickest.median > 0:
        return None
    return {"base": slowest.median, "new": quickest.median, "factor": slowest.median / quickest.median}
