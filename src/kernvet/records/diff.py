"""Compares two runs, case by case and platform by platform."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from kernvet.core.result import ExitCode, rate
from kernvet.records.format import Fields
from kernvet.records.merge import Merged, by_platform, rank
from kernvet.records.row import FAILED, FAULTY, JUDGED, NOT_RUN, Attempt, easier, weaker

NOTABLE_ERROR = 0.25  # of the allowance: below this, another order of summation alone can double an error
LEAST_RISE = 0.1  # of the allowance: close to it, half of the room that is left is next to nothing
SLOWDOWN = 1.1  # two runs differ by more than the samples within each, which are all that their intervals know
CPU = "CPU"  # how its name starts
Attempts = Sequence[Attempt]


# What got worse without a change of verdict. Each takes one case's attempts on one platform.


def worst(attempts: Sequence[Attempt]) -> Attempt:
    return min(attempts, key=lambda attempt: (rank(attempt.verdict), kind(attempt)))


def kind(attempt: Attempt) -> str:
    return f"{attempt.failure.verdict} ({attempt.failure.probe})" if attempt.failure else attempt.verdict


def change_of(base: Sequence[Attempt], new: Sequence[Attempt]) -> Fields | None:
    """Of a case that fails on both sides: a kind of failure that BASE never had, or a rate beyond its interval."""
    before, after = ([attempt for attempt in side if attempt.verdict in FAULTY] for side in (base, new))
    kinds = set(map(kind, before))
    if unseen := [attempt for attempt in after if kind(attempt) not in kinds]:
        return {"base": kind(worst(before)), "new": kind(worst(unseen))}
    if len(before) < len(base) and rate("", len(after), len(new)).low > rate("", len(before), len(base)).high:
        return {"base": f"{len(before)} of {len(base)} runs", "new": f"{len(after)} of {len(new)} runs"}
    return None


def drift_of(base: Sequence[Attempt], new: Sequence[Attempt]) -> Fields | None:
    """The error doubled, or took half of the room that was left. Of repeats, NEW's least against BASE's greatest."""
    after = min([attempt.error for attempt in new if attempt.error is not None], default=0.0)
    if after < NOTABLE_ERROR or not (errors := [attempt.error for attempt in base if attempt.error is not None]):
        return None
    before = max(errors)
    needed = max(LEAST_RISE * max(before, 1.0), min(before, (1 - before) / 2))
    return {"base": before, "new": after} if needed <= after - before < float("inf") else None


def slowdown_of(base: Sequence[Attempt], new: Sequence[Attempt]) -> Fields | None:
    """The speedup is steadier than seconds on a busy machine. But it also falls when the reference gets quicker."""
    before, after = [a.speed for a in base if a.speed], [a.speed for a in new if a.speed]
    if not (before and after) or max([s.high for s in after]) * SLOWDOWN >= min([s.low for s in before]):
        return None
    slowest, quickest = min(before), max(after)
    alike = len({a.device for a in (*base, *new)}) == 1 and len({s.baseline for s in (*before, *after)}) == 1
    if not alike or quickest.seconds <= slowest.seconds or not quickest.median > 0:
        return None
    return {"base": slowest.median, "new": quickest.median, "factor": slowest.median / quickest.median}


# Whether NEW answered the question that BASE put, for one case on one platform.


def changed_knobs(base: Attempt, new: Attempt) -> list[str]:
    """A knob that only one side has changes nothing: adding one leaves the others' draws where they were."""
    if base.knobs == new.knobs and base.values == new.values:
        return []
    after = new.config
    return [f"{k}={value} to {after[k]}" for k, value in base.config.items() if k in after and after[k] != value]


def passes_again(base: Attempt, new: Attempt) -> bool:
    alike = base.device == new.device and base.values == new.values and base.knobs == new.knobs
    return alike and base.verdict == new.verdict == "pass" and not weaker(base.terms, new.terms)


def gap(base: Sequence[Attempt], new: Sequence[Attempt]) -> str | None:
    """Why NEW cannot speak for the case, if it cannot."""
    asked = [attempt for attempt in base if attempt.verdict in JUDGED]
    answers = [attempt for attempt in new if attempt.verdict in JUDGED]
    if not answers:
        return _unjudged(base, new, bool(asked))
    for question in asked:
        if all(_doubt(question, answer) for answer in answers):
            return _doubt(question, answers[0])
    return None


def _unjudged(base: Sequence[Attempt], new: Sequence[Attempt], lost: bool) -> str | None:
    """Nothing is lost by a case that is as unjudged as it was, or by a new one that a gate excludes."""
    if not new:
        return "NEW does not have it"
    before = {attempt.verdict for attempt in base} - {NOT_RUN} or {"skipped"}
    news = [attempt for attempt in new if lost or attempt.verdict not in before]
    if not news or (not lost and len(news) < len(new)):
        return None
    return news[0].reason if news[0].verdict == NOT_RUN else f"{news[0].verdict}: {news[0].reason or 'no reason given'}"


def _doubt(base: Attempt, new: Attempt) -> str | None:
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


def _missed(base: Attempt, new: Attempt) -> Iterator[str]:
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
            if standing == "still" and (change := change_of(before, new)):
                self.diff.changed.setdefault(self.id, change)

    def _fails(self, standing: str, before: Attempts, attempt: Attempt) -> None:
        if self.standing in (standing, "new"):
            return
        self.standing, failure = standing, attempt.failure
        told = {name: getattr(failure, name, None) for name in ("probe", "message", "replay")}
        was = worst(before).verdict if before else None
        self.diff.failures[self.id] = {"base": was, "new": attempt.verdict, "platform": attempt.device or None, **told}

    def trends(self, base: Attempts, new: Attempts) -> None:
        if drift := drift_of(base, new):
            self.diff.drifting.setdefault(self.id, drift)
        if slowdown := slowdown_of(base, new):
            self.diff.slower.setdefault(self.id, slowdown)


def _standing(before: Attempts, attempt: Attempt) -> str | None:
    """A declaration mends no failure, and does not excuse one in a case that passed."""
    verdicts = {old.verdict for old in before}
    if verdicts & FAILED:
        return "still"
    return "new" if attempt.verdict in FAILED or verdicts == {"pass"} else None
