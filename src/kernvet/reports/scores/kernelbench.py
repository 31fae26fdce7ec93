"""`eval_results.json` and `pass_at_k_results.json`, as KernelBench's analysis script reads them."""

import json
import math
import os
from collections.abc import Iterator, Sequence

from kernvet.core.result import BadInput, Verdict
from kernvet.records.format import Fields
from kernvet.records.row import NOT_RUN
from kernvet.reports import files
from kernvet.reports.scores.figures import ks_of, pass_at
from kernvet.reports.scores.samples import Key, Level, Sample, options

UNTIMED = -1.0
MILLISECONDS = 1000
MAYBE_UNBUILT = (Verdict.INCONCLUSIVE, Verdict.SKIPPED, NOT_RUN)


def write(levels: Sequence[Level], folder: str, ks: Sequence[int], overwrite: bool) -> list[str]:
    """Returns what the user should be told. Each file holds one level, so several get a folder each."""
    if not (numbered := [level for level in levels if level.number is not None]):
        raise BadInput("--kernelbench needs the record of a KernelBench run, as `kernvet batch --problems` makes it.")
    contents = {}
    for level in numbered:
        place = os.path.join(folder, f"level_{level.number}") if len(numbered) > 1 else folder
        contents[os.path.join(place, "eval_results.json")] = _results(level)
        contents[os.path.join(place, "pass_at_k_results.json")] = _pass_at_k(level, ks_of(level, ks))
    if not overwrite and (there := next(filter(os.path.lexists, contents), None)):
        raise BadInput(f"{there} exists. Name another folder, or add --overwrite.")
    for path, content in contents.items():
        files.save(path, [json.dumps(content, indent=2, allow_nan=False), "\n"])
    return [*(f"Wrote {path}" for path in contents), *_cautions([s for level in numbered for s in level.samples])]


def _is_correct(sample: Sample) -> bool:
    """By the run's own verdict. The format cannot count a reduced or interpreted pass apart."""
    return sample.verdict == Verdict.PASS and sample.in_full


def _cautions(samples: list[Sample]) -> Iterator[str]:
    if partly := sum(sample.verdict == Verdict.PASS and not sample.in_full for sample in samples):
        yield f"Reduced and interpreted passes are written as not correct: {partly:,}."
    if unjudged := sum(sample.verdict in MAYBE_UNBUILT for sample in samples):
        yield f"Samples that were not judged are written as not correct: {unjudged:,}."
    if eased := options(filter(_is_correct, samples)):
        yield f"The files do not say that the run had {', '.join(eased)}."
    if on_cpu := sum(bool(sample.times) and sample.device.startswith("CPU") for sample in samples):
        yield f"Runtimes of a CPU are written, and the script's baselines are of GPUs: {on_cpu:,}."
    if untimed := sum(_is_correct(sample) and not sample.times for sample in samples):
        yield f"Untimed passes are written with a runtime of -1, which spoils the script's speedups: {untimed:,}."


def _results(level: Level) -> Fields:
    return {
        str(problem): [_entry(number, samples[number]) for number in sorted(samples)]
        for problem, samples in sorted(level.problems.items())
    }


def _entry(number: Key, sample: Sample) -> Fields:
    ran = sample.allclose is not None if sample.verdict in MAYBE_UNBUILT else sample.verdict != Verdict.ERROR
    facts = {name: getattr(sample, name) for name in ("verdict", "reduced", "interpreted", "allclose", "speedup")}
    return {
        "sample_id": number,
        "compiled": ran,
        "correctness": _is_correct(sample),
        "metadata": {"hardware": sample.device, "kernvet": facts},
        "runtime": sample.times.seconds * MILLISECONDS if sample.times else UNTIMED,
        "runtime_stats": _statistics(sample),
    }


def _statistics(sample: Sample) -> Fields:
    if (times := sample.times) is None:
        return {}
    seconds = {"mean": times.seconds, "std": times.std, "min": times.least, "max": times.most}
    counted = {"num_trials": times.pairs, "hardware": sample.device, "device": sample.device}
    return {name: value * MILLISECONDS for name, value in seconds.items()} | counted


def _pass_at_k(level: Level, ks: list[int]) -> Fields:
    problems: dict[str, Fields] = {}
    for problem, count in sorted(level.expected().items()):
        correct = sum(map(_is_correct, level.problems[problem].values()))
        chances = {f"pass@{k}": pass_at(k, count, correct) for k in ks}
        problems[str(problem)] = {"total_samples": count, "correct_samples": correct, **chances}
    return {
        "averages": {f"avg_pass@{k}": math.fsum(p[f"pass@{k}"] for p in problems.values()) / level.size for k in ks},
        "metadata": {
            "total_problems": level.size,
            "problems_with_samples": len(problems),
            "total_evaluated_samples": sum(sample.verdict != NOT_RUN for sample in level.samples),
            "total_correct_samples": sum(problem["correct_samples"] for problem in problems.values()),
            **{f"pass@{k}_count": len(problems) for k in ks},
        },
        "problems": problems,
    }
