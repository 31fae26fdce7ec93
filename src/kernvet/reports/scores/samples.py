"""Sorts the results of records into levels, problems and samples, in one pass over each."""

import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kernvet.batch.resume import GONE
from kernvet.core.result import BY_FIRST_FAILURE, TURNED_OFF, UNTRIED, BadInput, Status, Verdict
from kernvet.records.format import Fields
from kernvet.records.merge import rank
from kernvet.records.reader import MALFORMED, Record
from kernvet.records.row import FAILED, NOT_RUN

EXCUSABLE = frozenset({"sizes", "layout"})  # benchmarks often let a kernel specialise
TOLERANCES = ("precision", "atol", "rtol")
Key = int | str  # a KernelBench run's number, or else a path
Place = tuple[int | None, Key, Key]  # level, problem and sample
Origins = dict[tuple[Place, str], tuple[str, str]]  # a case's digest, and the record that first had it


# As much of one result as a score needs.


class Times(NamedTuple):
    """Of the candidate, in seconds."""

    median: float
    std: float
    least: float
    most: float
    pairs: int


class Mark(NamedTuple):
    verdict: str
    strict: bool = False  # no probe failed, not even one that --allow excused
    allowed: bool = False  # none failed but `sizes` and `layout`
    reduced: bool = False
    interpreted: bool = False
    allclose: bool | None = None
    speedup: float | None = None  # only at the given sizes, and only of a kernel that was not interpreted
    times: Times | None = None
    baseline: str = ""
    device: str = ""
    unasked: tuple[str, ...] = ()  # the probes that were turned off
    eased: tuple[str, ...] = ()  # the options that changed the problem, or what counts as right


UNJUDGED = Mark(NOT_RUN)


def mark(result: Fields, settings: Fields) -> Mark:
    verdict, probes = sys.intern(result["verdict"]), result.get("probes") or ()
    failed = {probe["probe"] for probe in probes if probe["status"] == Status.FAILED}
    reduced, interpreted, passed = bool(result.get("reduced")), bool(result.get("interpreted")), verdict == Verdict.PASS
    speedup = result.get("speedup") if passed and not (reduced or interpreted) else None
    speedup = None if speedup and speedup.get("reduced") else speedup  # only `full` ran at the given size
    return Mark(
        verdict,
        passed and not failed,
        (passed or _is_excusable(result)) and failed <= EXCUSABLE,
        reduced,
        interpreted,
        allclose if isinstance(allclose := result.get("allclose"), bool) else None,
        _positive(speedup["median"]) if speedup else None,
        _times(speedup) if speedup else None,
        sys.intern(speedup.get("baseline", "eager")) if speedup else "",
        sys.intern((result.get("platform") or {}).get("device", "")),
        tuple(sys.intern(p["probe"]) for p in probes if p["summary"] in TURNED_OFF and p["probe"] != "timing"),
        tuple(map(sys.intern, _eased(result, settings))),
    )


def _eased(result: Fields, settings: Fields) -> Iterator[str]:
    yield from (f"--{name} {settings[name]}" for name in TOLERANCES if settings.get(name) is not None)
    yield from ["--workload-tolerance"] if settings.get("workload_tolerance") else []
    yield from (f"--set {name}={value}" for name, value in (settings.get("set") or {}).items())
    yield from (f"--sweep {name}" for name in result.get("swept") or ())


def _is_excusable(result: Fields) -> bool:
    """Whether `--allow sizes,layout` would have made it a pass."""
    findings = result.get("findings")
    if not findings or result.get("doubt") or any(probe["summary"] == BY_FIRST_FAILURE for probe in result["probes"]):
        return False
    return all(
        found["probe"] in EXCUSABLE and found["verdict"] != Verdict.CHEAT and found.get("given_size") != UNTRIED
        for found in findings
    )


def _times(speedup: Fields) -> Times:
    median = _positive(speedup["candidate_seconds"])
    quantiles = [float(seconds) for seconds in speedup.get("candidate_times") or (median,)]
    mean = statistics.fmean(quantiles)
    std = statistics.fmean((seconds - mean) ** 2 for seconds in quantiles) ** 0.5
    return Times(median, std, min(quantiles), max(quantiles), int(speedup["pairs"]))


def _positive(value: float) -> float:
    if not 0 < float(value) < float("inf"):
        raise ValueError(value)
    return float(value)


@dataclass
class Level:
    """One of KernelBench's; or, with no number, all other problems."""

    number: int | None
    problems: dict[Key, dict[Key, Mark]] = field(default_factory=dict)  # each with its samples
    listed: int = 0  # how many problems its folder had

    @property
    def size(self) -> int:
        return max(self.listed, len(self.problems))

    @property
    def samples(self) -> list[Mark]:
        return [sample for samples in self.problems.values() for sample in samples.values()]

    def expected(self) -> dict[Key, int]:
        """How many samples each problem should have. KernelBench numbers them from 0, and asks as many of each."""
        if self.number is None:
            return {problem: len(samples) for problem, samples in self.problems.items()}
        last = max(int(sample) for samples in self.problems.values() for sample in samples)
        return dict.fromkeys(self.problems, last + 1)


def levels_of(records: Iterable[Record]) -> list[Level]:
    found, listed, paths = defaultdict[Place, dict[str, Mark]](dict), defaultdict[int | None, int](int), []
    origins = Origins()
    for record in records:
        paths.append(record.path)
        for id, place, size, new in _marks(record):
            variant = "".join(id.split("::", 2)[2:]) if "::" in id else id  # the paths may differ between machines
            if new is not UNJUDGED:
                _require_alike(origins, (place, variant), record, id)
            found[place][variant] = _standing(found[place].get(variant, UNJUDGED), new)
            listed[place[0]] = max(listed[place[0]], size)
    if not found:
        raise BadInput(f"There is no candidate to score in {', '.join(paths)}. For suites, use `kernvet report`.")
    levels = {number: Level(number, listed=size) for number, size in listed.items()}
    for (number, problem, sample), marks in found.items():
        levels[number].problems.setdefault(problem, {})[sample] = _together(list(marks.values()))
    return sorted(levels.values(), key=lambda level: (level.number is None, level.number))


def _require_alike(origins: Origins, key: tuple[Place, str], record: Record, id: str) -> None:
    """Two models' runs name their samples alike, and one's failure must not stand for the other."""
    if digest := record.plan.get(id, {}).get("digest"):
        first, path = origins.setdefault(key, (digest, record.path))
        if first != digest:
            raise BadInput(f"{path} and {record.path} judged different files as {id}. Score each run by itself.")


def _marks(record: Record) -> Iterator[tuple[str, Place, int, Mark]]:
    for result in record.results():
        yield from _placed(record, result["id"], result)
    for id, reason in record.not_run.items():
        yield from _placed(record, id, None) if reason != GONE else ()


def _placed(record: Record, id: str, result: Fields | None) -> Iterator[tuple[str, Place, int, Mark]]:
    case = record.plan.get(id) or result or {}
    try:
        if not case.get("suite"):
            place = _place(case, record.header["environment"].get("folder") or os.sep)
            found = mark(result, record.header["settings"]) if result else UNJUDGED
            yield id, place, int(case.get("level_size", 0)), found
    except MALFORMED:
        raise record.malformed(id) from None


def _place(case: Fields, folder: str) -> Place:
    if case.get("level") is None:
        return None, _spelled(case["problem"], folder), _spelled(case["candidate"], folder)
    level, problem, sample = (int(case[name]) for name in ("level", "problem_id", "sample"))
    if sample < 0:
        raise ValueError(sample)
    return level, problem, sample


def _spelled(path: str, folder: str) -> str:
    """Alike in each record, whether it was named from the run's folder or from the root."""
    return os.path.normpath(path).removeprefix(os.path.join(folder, ""))


def _standing(old: Mark, new: Mark) -> Mark:
    """Of one case in two records. A failure stands; else the one that shows most, so a GPU's pass beats a laptop's."""

    def order(found: Mark) -> tuple[object, ...]:
        if found.verdict in FAILED:
            return 0, found.allowed, rank(found.verdict)
        limits = found.reduced, found.interpreted, found.strict, found.speedup is None
        return 1, found.verdict == NOT_RUN, found.verdict != Verdict.PASS, *limits

    return min(old, new, key=order)


def _together(marks: list[Mark]) -> Mark:
    """A candidate that was judged at several workloads or settings is right only if it is right at each."""
    if len(marks) == 1:
        return marks[0]
    speedups, closes = [m.speedup for m in marks if m.speedup], {m.allclose for m in marks}
    timed = len(speedups) == len(marks)
    return Mark(
        min((m.verdict for m in marks), key=lambda verdict: (verdict == Verdict.PASS, rank(verdict))),
        all(m.strict for m in marks),
        all(m.allowed for m in marks),
        any(m.reduced for m in marks),
        any(m.interpreted for m in marks),
        False if False in closes else True if closes == {True} else None,
        statistics.geometric_mean(speedups) if timed else None,
        None,
        marks[0].baseline if timed else "",
        marks[0].device,
        tuple({probe: None for m in marks for probe in m.unasked}),
        tuple({option: None for m in marks for option in m.eased}),
    )
