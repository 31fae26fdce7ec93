"""Compares two runs, case by case and platform by platform."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kernvet.records import trends
from kernvet.records.attempts import FAILED, FAULTY, JUDGED, Attempt
from kernvet.records.format import Fields
from kernvet.records.matching import changed_knobs, gap, passes_again
from kernvet.records.merging import Merged, by_platform
from kernvet.results import ExitCode

Attempts = Sequence[Attempt]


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
    base: Attempts
    new: Attempts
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
        failed = any(attempt.verdict in FAULTY for attempt in self.base)
        if self.standing:
            (diff.new if self.standing == "new" else diff.still).append(id)
        elif failed and not gaps and not any(attempt.verdict in FAULTY for attempt in self.new):
            diff.fixed.append(id)
        if (failed or self.standing) and max(len(self.base), len(self.new)) > 1:
            diff.rates[id] = {"base": by_platform(self.base), "new": by_platform(self.new)}
        diff.judged += any(attempt.verdict in JUDGED for attempt in self.new)

    def _lanes(self) -> Iterator[tuple[str, Attempts, Attempts]]:
        """What BASE never brought to a device is answered by any."""
        for device in sorted({attempt.device for attempt in (*self.base, *self.new)}):
            base, new = ([attempt for attempt in side if attempt.device == device] for side in (self.base, self.new))
            if device or new or not self.new:
                yield device, base, new

    def _weigh(self, base: Attempts, new: Attempts) -> None:
        faulty = [attempt for attempt in new if attempt.verdict in FAULTY]
        if not (faulty or any(old.verdict in FAULTY or changed_knobs(old, now) for old in base for now in new[:1])):
            self.trends(base, new)
        for attempt in faulty:
            before = [old for old in base if not changed_knobs(old, attempt)]
            if standing := _standing(before, attempt):
                self._fails(standing, before, attempt)
            if standing == "still" and (change := trends.change(before, new)):
                self.diff.changed.setdefault(self.id, change)

    def _fails(self, standing: str, before: Attempts, attempt: Attempt) -> None:
        if self.standing in (standing, "new"):
            return
        self.standing, failure = standing, attempt.failure
        told = {name: getattr(failure, name, None) for name in ("probe", "message", "replay")}
        was = trends.worst(before).verdict if before else None
        self.diff.failures[self.id] = {"base": was, "new": attempt.verdict, "platform": attempt.device or None, **told}

    def trends(self, base: Attempts, new: Attempts) -> None:
        if drift := trends.drift(base, new):
            self.diff.drifting.setdefault(self.id, drift)
        if slowdown := trends.slowdown(base, new):
            self.diff.slower.setdefault(self.id, slowdown)


def _standing(before: Attempts, attempt: Attempt) -> str | None:
    """A declaration mends no failure, and does not excuse one in a case that passed."""
    verdicts = {old.verdict for old in before}
    if verdicts & FAILED:
        return "still"
    return "new" if attempt.verdict in FAILED or verdicts == {"pass"} else None
