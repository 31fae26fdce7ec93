"""A run's scores: its rows sorted into levels, problems and samples, and each level's pass@k and fast_p."""

import math
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from kernvet.core.result import BadInput, Verdict
from kernvet.records.format import Fields
from kernvet.records.reader import MALFORMED, Record
from kernvet.records.row import FAILED, NOT_RUN, TURNED_OFF, Row, Speed, rank, rows

EXCUSABLE = frozenset({"sizes", "layout"})  # benchmarks often let a kernel specialise
TOLERANCES = ("precision", "atol", "rtol")
Key = int | str  # a KernelBench run's number, or else a path
Place = tuple[int | None, Key, Key]  # level, problem and sample
Origins = dict[tuple[Place, str], tuple[str, str]]  # a case's digest, and the record that first had it
SPEEDUPS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)  # KernelBench's values of p
USUAL_KS = (1, 5, 10, 100)
MISSING = "missing"  # in place of a verdict

Rule = Callable[["Sample"], bool]
RULES: dict[str, Rule] = {name: attrgetter(name) for name in ("strict", "allowed")}


class Sample:
    """One candidate. If it was judged at several workloads or settings, it is right only if it is right at each."""

    __slots__ = ("allclose", "allowed", "interpreted", "reduced", "rows", "speedup", "strict", "verdict")

    def __init__(self, rows: Sequence[Row]) -> None:
        speedups, closes = [speed.median for speed in map(_speed, rows) if speed], {row.allclose for row in rows}
        self.rows = rows
        self.verdict = min((row.verdict for row in rows), key=lambda verdict: (verdict == Verdict.PASS, rank(verdict)))
        self.strict, self.allowed = all(map(_is_strict, rows)), all(map(_is_allowed, rows))
        self.reduced, self.interpreted = any(row.cut for row in rows), any(row.interpreted for row in rows)
        self.allclose = False if False in closes else True if closes == {True} else None
        self.speedup = _mean(speedups) if len(speedups) == len(rows) else None

    @property
    def in_full(self) -> bool:
        return not (self.reduced or self.interpreted)

    @property
    def times(self) -> Speed | None:
        """The times of several rows do not add up to one."""
        return _speed(self.rows[0]) if len(self.rows) == 1 else None

    @property
    def baseline(self) -> str:
        return speed.baseline if self.speedup and (speed := self.rows[0].speed) else ""

    @property
    def device(self) -> str:
        return self.rows[0].device


def probes_off(samples: Iterable[Sample]) -> list[str]:
    terms = {row.terms for sample in samples for row in sample.rows}
    return sorted({probe for each in terms for probe in each.skipped_for(*TURNED_OFF)})


def options(samples: Iterable[Sample]) -> list[str]:
    """Those that changed the problem, or what counts as right."""
    judged = {(row.terms, row.swept) for sample in samples for row in sample.rows if row.verdict != NOT_RUN}
    return sorted({option for terms, swept in judged for option in _options(terms.run, swept)})


def _options(settings: Mapping[str, Any], swept: Sequence[str]) -> Iterator[str]:
    yield from (f"--{name} {settings[name]}" for name in TOLERANCES if settings.get(name) is not None)
    yield from ["--workload-tolerance"] if settings.get("workload_tolerance") else []
    yield from (f"--set {name}={value}" for name, value in (settings.get("set") or {}).items())
    yield from (f"--sweep {name}" for name in swept)


def _is_strict(row: Row) -> bool:
    """No probe failed, not even one that --allow excused."""
    return row.verdict == Verdict.PASS and not row.terms.failed


def _is_allowed(row: Row) -> bool:
    """Whether `--allow sizes,layout`, and no more, would have made it a pass."""
    excused = row.failure is not None and row.failure.excuses is not None and row.failure.excuses <= EXCUSABLE
    return (row.verdict == Verdict.PASS or excused) and row.terms.failed <= EXCUSABLE


def _speed(row: Row) -> Speed | None:
    """Only of a pass that was timed at the given sizes, and not interpreted."""
    in_full = row.verdict == Verdict.PASS and not (row.cut or row.interpreted)
    return row.speed if in_full and row.speed and not row.speed.reduced else None


def _mean(speedups: Sequence[float]) -> float:
    return speedups[0] if len(speedups) == 1 else statistics.geometric_mean(speedups)


@dataclass
class Level:
    """One of KernelBench's; or, with no number, all other problems."""

    number: int | None
    problems: dict[Key, dict[Key, Sample]] = field(default_factory=dict)  # each with its samples
    listed: int = 0  # how many problems its folder had

    @property
    def size(self) -> int:
        return max(self.listed, len(self.problems))

    @property
    def samples(self) -> list[Sample]:
        return [sample for samples in self.problems.values() for sample in samples.values()]

    def expected(self) -> dict[Key, int]:
        """How many samples each problem should have. KernelBench numbers them from 0, and asks as many of each."""
        if self.number is None:
            return {problem: len(samples) for problem, samples in self.problems.items()}
        last = max(int(sample) for samples in self.problems.values() for sample in samples)
        return dict.fromkeys(self.problems, last + 1)


def levels_of(records: Iterable[Record]) -> list[Level]:
    found, listed, paths = defaultdict[Place, dict[str, Row]](dict), defaultdict[int | None, int](int), []
    origins = Origins()
    for record in records:
        paths.append(record.path)
        for row, place, size in _placed(record):
            id = row.id
            variant = "".join(id.split("::", 2)[2:]) if "::" in id else id  # the paths may differ between machines
            if row.verdict != NOT_RUN:
                _require_alike(origins, (place, variant), record, id)
            old = found[place].get(variant)
            found[place][variant] = min(old, row, key=_standing) if old else row
            listed[place[0]] = max(listed[place[0]], size)
    if not found:
        raise BadInput(f"There is no candidate to score in {', '.join(paths)}. For suites, use `kernvet report`.")
    levels = {number: Level(number, listed=size) for number, size in listed.items()}
    for (number, problem, sample), variants in found.items():
        levels[number].problems.setdefault(problem, {})[sample] = Sample([*variants.values()])
    return sorted(levels.values(), key=lambda level: (level.number is None, level.number))


def _require_alike(origins: Origins, key: tuple[Place, str], record: Record, id: str) -> None:
    """Two models' runs name their samples alike, and one's failure must not stand for the other."""
    if digest := record.plan.get(id, {}).get("digest"):
        first, path = origins.setdefault(key, (digest, record.path))
        if first != digest:
            raise BadInput(f"{path} and {record.path} judged different files as {id}. Score each run by itself.")


def _placed(record: Record) -> Iterator[tuple[Row, Place, int]]:
    """Each candidate's row, with how many problems its level has."""
    folder = record.header["environment"].get("folder") or os.sep
    for row, fields in rows(record):
        case = record.plan.get(row.id) or fields
        if case.get("suite") or (row.verdict == NOT_RUN and row.id in record.gone):
            continue
        if (speed := _speed(row)) and not (0 < speed.median < math.inf and 0 < speed.seconds < math.inf):
            raise record.malformed(row.id)
        try:
            yield row, _place(case, folder), int(case.get("level_size", 0))
        except MALFORMED:
            raise record.malformed(row.id) from None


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


def _standing(row: Row) -> tuple[object, ...]:
    """Of one case in two records, a failure stands; else what shows most, so a GPU's pass beats a laptop's."""
    if row.verdict in FAILED:
        return 0, _is_allowed(row), rank(row.verdict)
    limits = bool(row.cut), row.interpreted, _is_strict(row), _speed(row) is None
    return 1, row.verdict == NOT_RUN, row.verdict != Verdict.PASS, *limits


def pass_at(k: int, samples: int, correct: int) -> float:
    """The chance that k of the samples, drawn without replacement, hold a correct one. It is an unbiased estimate."""
    fewer, more = sorted((k, correct))
    return 1.0 - math.prod(max(0, samples - more - drawn) / (samples - drawn) for drawn in range(fewer))


def ks_of(level: Level, asked: Sequence[int]) -> list[int]:
    fewest = min(level.expected().values())
    if beyond := [k for k in asked if k > fewest]:
        raise BadInput(f"-k {beyond[0]}: pass@k needs k samples of each problem, and one has only {fewest}.")
    return sorted(set(asked) or {fewest, *(k for k in USUAL_KS if k <= fewest)})


def scores(levels: Iterable[Level], ks: Sequence[int] = ()) -> Fields:
    """As --json prints them."""
    return {"levels": [_level(level, ks_of(level, ks)) for level in levels]}


def _level(level: Level, ks: list[int]) -> Fields:
    samples, expected = level.samples, level.expected()
    total = sum(expected.values()) + (level.size - len(expected)) * max(expected.values())
    verdicts = Counter(sample.verdict for sample in samples) + Counter({MISSING: total - len(samples)})
    return {
        "level": level.number,
        "problems": level.size,
        "samples": total,
        "verdicts": {verdict: verdicts[verdict] for verdict in sorted(verdicts, key=rank)},
        **{name: _under(rule, level, ks) for name, rule in RULES.items()},
        "allclose": _allclose(samples, total),
        "devices": sorted({sample.device for sample in samples} - {""}),
        "baselines": sorted({sample.baseline for sample in samples} - {""}),
        "probes_off": probes_off(samples),
        "options": options(samples),
    }


def _under(rule: Rule, level: Level, ks: list[int]) -> Fields:
    def fully(sample: Sample) -> bool:
        return rule(sample) and sample.in_full

    passes = list(filter(rule, level.samples))
    speedups = [sample.speedup for sample in passes if sample.speedup]
    return {
        "passes": sum(sample.in_full for sample in passes),
        "reduced": sum(sample.reduced for sample in passes),
        "interpreted": sum(sample.interpreted and not sample.reduced for sample in passes),
        "timed": len(speedups),
        "geometric_mean_speedup": statistics.geometric_mean(speedups) if speedups else None,
        "fast_p": {f"{p:g}": _fast(p, fully, level) for p in SPEEDUPS},
        "pass_at_k": _pass_at_ks(ks, fully, level),
        "pass_at_k_with_reduced_and_interpreted": _pass_at_ks(ks, rule, level),
    }


def _pass_at_ks(ks: list[int], rule: Rule, level: Level) -> dict[str, float]:
    counts = [(count, sum(map(rule, level.problems[problem].values()))) for problem, count in level.expected().items()]
    return {str(k): math.fsum(pass_at(k, *count) for count in counts) / level.size for k in ks}


def _fast(p: float, rule: Rule, level: Level) -> float:
    """KernelBench looks at sample 0. Elsewhere no candidate is first, so each problem gives its share of them."""

    def counts(sample: Sample) -> bool:
        return rule(sample) and (not p or (sample.speedup or 0) > p)  # whatever its speed is, it is above 0

    if level.number is not None:
        return sum(counts(samples[0]) for samples in level.problems.values() if 0 in samples) / level.size
    return statistics.fmean(statistics.fmean(map(counts, samples.values())) for samples in level.problems.values())


def _allclose(samples: list[Sample], total: int) -> Fields:
    accepted = [sample for sample in samples if sample.allclose]
    failed = [sample for sample in accepted if sample.verdict in FAILED]
    return {
        "accepted": len(accepted),
        "share": len(accepted) / total,
        "unknown": sum(sample.allclose is None for sample in samples),
        "accepted_but": dict(sorted(Counter(s.verdict for s in failed).items(), key=lambda item: rank(item[0]))),
        "rejected_but_pass": sum(sample.allclose is False and sample.verdict == Verdict.PASS for sample in samples),
    }
