"""The scores of each level, as `--json` prints them."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from kernvet.core.result import BadInput, Verdict
from kernvet.records.format import Fields
from kernvet.records.row import FAILED, rank
from kernvet.reports.scores.samples import Level, Sample, options, probes_off

SPEEDUPS = (0.0, 0.5, 0.8, 1.0, 1.5, 2.0)  # KernelBench's values of p
USUAL_KS = (1, 5, 10, 100)
MISSING = "missing"  # in place of a verdict

Rule = Callable[[Sample], bool]
RULES: dict[str, Rule] = {"strict": lambda sample: sample.strict, "allowed": lambda sample: sample.allowed}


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
