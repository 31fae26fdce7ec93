"""Scores as a table for a person, and as the two files that KernelBench's analysis script reads."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from kernvet.core.result import BadInput, Verdict
from kernvet.core.words import counted
from kernvet.records.format import Fields
from kernvet.records.row import NOT_RUN
from kernvet.records.scores import MISSING, Key, Level, Sample, ks_of, options, pass_at
from kernvet.reports import files
from kernvet.reports.text import field, plain

TITLES = {"strict": "strict", "allowed": "sizes, layout allowed"}
UNJUDGED = (Verdict.INCONCLUSIVE, Verdict.SKIPPED, NOT_RUN, MISSING)
UNTIMED = -1.0
MILLISECONDS = 1000
MAYBE_UNBUILT = (Verdict.INCONCLUSIVE, Verdict.SKIPPED, NOT_RUN)


def report(scores: Fields) -> RenderableType:
    blocks = [part for level in scores["levels"] for part in (Text(), *_level(level))]
    return Group(*blocks[1:])


def _level(level: Fields) -> Iterator[RenderableType]:
    name = [] if level["level"] is None else [f"level {level['level']}"]
    counts = counted(level["problems"], "problem"), counted(level["samples"], "sample")
    yield plain(" · ".join([*name, *counts, *level["devices"]]), "bold")
    yield field("verdicts", _listed(level["verdicts"]))
    yield field("allclose", _allclose(level["allclose"]))
    yield from (field("note", note) for note in _notes(level))
    table = Table("", *TITLES.values(), box=None, padding=(0, 0, 0, 2))
    table.columns[1].justify = table.columns[2].justify = "right"
    partly = any(level[rule]["reduced"] or level[rule]["interpreted"] for rule in TITLES)
    columns = [dict(_rows(level[rule], partly)) for rule in TITLES]
    for title in columns[0]:
        table.add_row(*map(plain, (title, *(column[title] for column in columns))))
    yield from (Text(), table)


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {verdict.replace('_', ' ')}" for verdict, count in counts.items())


def _allclose(found: Fields) -> str:
    said = [f"KernelBench's rule would have accepted {found['accepted']:,} ({found['share']:.1%})"]
    said += [f"of those, {_listed(found['accepted_but'])}"] if found["accepted_but"] else []
    said += [f"it would have rejected {found['rejected_but_pass']:,} that passed"] if found["rejected_but_pass"] else []
    return "; ".join(said + ([f"not known of {found['unknown']:,}"] if found["unknown"] else []))


def _notes(level: Fields) -> Iterator[str]:
    allowed = level["allowed"]
    if unjudged := sum(level["verdicts"].get(verdict, 0) for verdict in UNJUDGED):
        yield f"samples that were not judged count as failures: {unjudged:,} of {level['samples']:,}"
    if untimed := allowed["passes"] - allowed["timed"]:
        yield f"passes that were not timed count in fast_0 alone: {untimed:,} of {allowed['passes']:,}"
    if not allowed["passes"] and (allowed["reduced"] or allowed["interpreted"]):
        yield "every pass was reduced or interpreted, as without a GPU: only the rows `with those` count them"
    if set(level["baselines"]) - {"eager"}:
        yield f"speedups are against {' and '.join(level['baselines'])}"
    if level["options"]:
        yield f"it was judged with {', '.join(level['options'])}"
    if level["probes_off"]:
        yield f"these probes were turned off, and might have failed more: {', '.join(level['probes_off'])}"


def _rows(scores: Fields, partly: bool) -> Iterator[tuple[str, str]]:
    yield "passes", f"{scores['passes']:,}"
    yield from ((f"pass@{k}", f"{share:.1%}") for k, share in scores["pass_at_k"].items())
    yield from ((f"fast_{p}", f"{share:.1%}") for p, share in scores["fast_p"].items())
    mean = scores["geometric_mean_speedup"]
    yield "geometric mean speedup", f"{mean:.3g}x of {scores['timed']:,}" if mean else "none timed"
    if partly:
        yield "passes at reduced size", f"{scores['reduced']:,}"
        yield "passes when interpreted", f"{scores['interpreted']:,}"
        wider = scores["pass_at_k_with_reduced_and_interpreted"]
        yield from ((f"pass@{k} with those", f"{share:.1%}") for k, share in wider.items())


def write_kernelbench(levels: Sequence[Level], folder: str, ks: Sequence[int], overwrite: bool) -> list[str]:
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
    """By the run's own verdict. The format cannot count a pass apart that was reduced or interpreted."""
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
        yield f"Untimed passes are not correct in eval_results.json, whose reader divides by a runtime: {untimed:,}."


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
        "correctness": _is_correct(sample) and sample.times is not None,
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
