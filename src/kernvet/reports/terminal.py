"""The report that a person reads. The verdict comes last, as a word; colour only reinforces it."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, starmap

from rich.text import Text

from kernvet.core.case import ONLY
from kernvet.core.result import UNTRIED, Finding, Mismatch, ProbeSummary, Result, Size, Speedup, Status, Verdict
from kernvet.core.words import spell_cuts
from kernvet.problems.pair import spell_setting
from kernvet.space.config import phrase

INDENT = "    "
MAP_MARKS = ".++++xxxx#"  # by digit. ASCII, so that a log and a terminal without UTF-8 show the same
MAP_KEY = {".": "none wrong", "+": "up to half", "x": "most", "#": "all"}
EVEN = 2  # digits: a map with errors everywhere, and no more contrast than this, shows only scatter
DOCTOR = "`kernvet doctor` says what this machine can judge, and how to get the rest."
POINTERS = {
    r"kernvet cannot (start|open the device)|finds no such device|--sandbox (does not work|cannot run)"
    r"|\b(is|are) not installed|no C\+\+ compiler|needs a GPU|written for a GPU|GPU driver|repair of": DOCTOR,
    r"is a folder\. Name a Python file": "To judge all that is in a folder, use `kernvet batch`, or name FOLDER/*.py.",
    r"is a file\. Name a folder|has no kv\.Suite": "To judge one kernel, use `kernvet check PROBLEM CANDIDATE`.",
    r"holds no record": "To judge a folder of kernels first, use `kernvet batch FOLDER --record FILE`.",
}
BASELINES = {"eager": "the reference", "compile": "the compiled reference"}
MARKS = {Status.OK: ("ok", "green"), Status.FAILED: ("FAIL", "bold red"), Status.SKIPPED: ("skip", "dim")}
LOG_LINES = 8
ELSEWHERE = {
    "layout": "with other strides",
    "memo": "when one element changes",
    "timing": "on other values, once it has been timed",
    "ties": "with equal values",
    "memory": "with NaN where the reference does not read",
    "repeat": "after a call at other sizes",
    "gradients": "in its gradients on other inputs",
    "nonfinite": "with NaN or infinity",
}
SPECIALISED = {"layout": "strides", "sizes": "sizes"}  # what a benchmark often lets a kernel assume
# Escape sequences, and the characters that move a cursor or reorder text: a candidate's output must stay text.
CONTROLS = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
MEASURES = ("baseline", "time", "speedup", "95% interval", "of a copy", "peak")


# Draws where in an output the wrong elements are.


def draw(mismatch: Mismatch) -> list[Text]:
    """The map's rows and a legend; nothing if the map would say nothing."""
    digits = {int(digit) for row in mismatch.map for digit in row}
    if len(digits) < 2 or (min(digits) > 0 and max(digits) - min(digits) <= EVEN):
        return []
    rows = ["".join(MAP_MARKS[int(digit)] for digit in row) for row in mismatch.map]
    key = "  ".join(f"{mark} {meaning}" for mark, meaning in MAP_KEY.items() if any(mark in row for row in rows))
    drawn = [Text.assemble(INDENT, *((mark, "dim" if mark == "." else "red") for mark in row)) for row in rows]
    return [*drawn, Text(INDENT + mismatch.map_axes, "dim"), Text(INDENT + key, "dim")]


# The command to turn to, after an error or a reason that another command answers.


def pointer(message: str) -> str | None:
    return next((text for pattern, text in POINTERS.items() if re.search(pattern, message)), None)


# A speedup in words.


def lines(speedup: Speedup) -> Iterator[tuple[str, str]]:
    baseline = BASELINES.get(speedup.baseline, speedup.baseline) + f" in {speedup.precision}" * bool(speedup.precision)
    times = f"{duration(speedup.candidate_seconds)} against {duration(speedup.reference_seconds)}"
    ratio = f"{speedup.median:.3g}x, 95% interval {speedup.low:.3g} to {speedup.high:.3g}"
    told = (
        f"{'faster' if speedup.low > 1 else 'slower'} than" if speedup.measurable else "no measurable difference from"
    )
    yield "speed", f"{told} {baseline}{' at reduced size' * speedup.reduced}: {times} ({ratio})"
    if speedup.bytes_per_second and speedup.device_bytes_per_second:
        moved, copied = map(size, (speedup.bytes_per_second, speedup.device_bytes_per_second))
        yield (
            "traffic",
            f"{moved}/s, {bandwidth_share(speedup)} of a large copy's {copied}/s",
        )
    if speedup.candidate_peak_bytes is not None and speedup.reference_peak_bytes is not None:
        yield (
            "memory",
            f"{size(speedup.candidate_peak_bytes)} at its peak, against {size(speedup.reference_peak_bytes)}",
        )


def bandwidth_share(speedup: Speedup) -> str:
    ours, devices = speedup.bytes_per_second, speedup.device_bytes_per_second
    return f"{ours / devices:.0%}" if ours and devices else ""


def duration(seconds: float) -> str:
    scale, unit = next(((s, u) for s, u in ((1.0, "s"), (1e-3, "ms")) if seconds >= s * 0.9995), (1e-6, "us"))
    return f"{seconds / scale:.3g} {unit}"


def size(count: float) -> str:
    units = ((1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
    scale, unit = next(((s, u) for s, u in units if count >= s * 0.9995), (1, "B"))
    return f"{count / scale:.3g} {unit}"


def plain(text: str, style: str = "") -> Text:
    return Text(CONTROLS.sub("", text.replace("\n", " ")), style)


def paragraphs(blocks: Iterable[Sequence[Text]]) -> Text:
    return Text("\n\n").join(Text("\n").join(block) for block in blocks if block)


def spell_platform(platform: Mapping[str, str]) -> list[str]:
    return [name if key == "device" else f"{key} {name}" for key, name in platform.items() if key != "triton"]


def report(result: Result) -> Text:
    blocks = [[_heading(result)], [_probe(probe) for probe in _skips_joined(result.probes)]]
    blocks += [list(evidence(finding)) for finding in result.findings]
    blocks += [list(_remarks(result)), [_last_line(result)]]
    return paragraphs(blocks)


def tally(results: Sequence[Result]) -> Text:
    counts = Counter(result.verdict for result in results)
    noun = "results" if any(result.workload for result in results) else "candidates"
    return plain(f"{len(results)} {noun}: " + ", ".join(f"{counts[v]} {v}" for v in Verdict if counts[v]), "bold")


def _heading(result: Result) -> Text:
    platform = spell_platform(result.platform)
    mode = ["train mode"] if result.mode == "train" else []
    subject = f"{result.problem}: {result.suite}" if result.suite else f"{result.candidate} against {result.problem}"
    heading = plain(" · ".join([subject, *settings_of(result), *platform, *mode, f"seed {result.seed}"]), "bold")
    return Text("\n").join([heading, plain(phrase(result.config))]) if result.suite else heading


def settings_of(result: Result) -> list[str]:
    """What tells a result from the others of its candidate."""
    settings = *result.environment.items(), *result.swept.items()
    settings += (("workload", result.workload),) if result.workload else ()
    return [] if result.suite else [spell_setting(*setting) for setting in settings]


def _skips_joined(probes: Sequence[ProbeSummary]) -> Iterator[ProbeSummary]:
    """Neighbours that were skipped for one reason share a line."""
    for _, group in groupby(probes, lambda p: p.summary if p.status is Status.SKIPPED else (p.probe,)):
        alike = list(group)
        yield replace(alike[0], probe=", ".join(probe.probe for probe in alike) + ":" * (len(alike) > 1))


def _probe(probe: ProbeSummary) -> Text:
    mark, style = MARKS[probe.status]
    return Text.assemble((f"{mark:>6}", style), plain(f"  {probe.probe:<10} {probe.summary}"))


def field(name: str, value: str, style: str = "") -> Text:
    return Text.assemble((f"  {name:<8} ", "dim"), plain(value, style))


def evidence(finding: Finding) -> Iterator[Text]:
    replays = f"; failed {finding.replays_failed} of {finding.replays} replays" if finding.replays else ""
    shrunk = finding.sizes or ONLY in finding.case
    yield plain(f"{'Smallest failing' if shrunk else 'Failing'} case ({finding.case}{replays})", "bold")
    width = max((len(size.name) for size in finding.sizes), default=0)
    for size in finding.sizes:
        yield Text.assemble(plain(f"  {size.name:<{width}}  {size.value:<5}  "), plain(_tried(size), "dim"))
    yield plain(f"  {finding.message}")
    for mismatch in finding.mismatches:
        yield from _mismatch(mismatch)
    log = [line for line in finding.log.splitlines() if line.strip()][-LOG_LINES:]
    yield from (plain(f"    | {line[:200]}", "dim") for line in log)
    yield Text()
    patterns = [finding.pattern, *(_of_output(m, finding) for m in finding.mismatches if m.pattern)]
    yield from (field("pattern", pattern) for pattern in patterns if pattern)
    if finding.hint:
        yield field("hint", finding.hint)
    yield field("replay", finding.replay)
    if finding.saved:
        yield field("saved", finding.saved)


def _of_output(mismatch: Mismatch, finding: Finding) -> str | None:
    return f"{mismatch.output}: {mismatch.pattern}" if len(finding.mismatches) > 1 else mismatch.pattern


def _tried(size: Size) -> str:
    if not size.passes:
        return "any value tried" if len(size.fails) > 1 else ""
    return f"passes at {', '.join(map(str, size.passes))}; fails at {', '.join(map(str, size.fails))}"


def _mismatch(mismatch: Mismatch) -> Iterator[Text]:
    if mismatch.index is None:
        return
    yield Text()
    yield plain(f"  worst element of {mismatch.output}" + (f", at {list(mismatch.index)}" if mismatch.index else ""))
    yield plain(f"    exact      {mismatch.exact:.9g}")
    yield plain(f"    candidate  {mismatch.actual:.9g}")
    if mismatch.allowed is not None:
        yield Text.assemble(f"    allowed    {mismatch.allowed:<9.2g} ", plain(mismatch.basis, "dim"))
    if drawn := draw(mismatch):
        yield from (Text(), *drawn)


def _remarks(result: Result) -> Iterator[Text]:
    if result.reduced:
        yield field("reduced", spell_cuts(result.reduced))
    for rate in result.rates:
        interval = f"95% interval {rate.low:.2%} to {rate.high:.2%}"
        yield field("rate", f"{rate.kind} in {rate.count:,} of {rate.runs:,} runs ({interval})")
    if result.speedup:
        yield from (field(name, text) for name, text in lines(result.speedup))
    yield from unvaried(result.unvaried, "a kv.Env knob" if result.suite else "--env")
    yield from (field("note", note) for note in result.notes if note != result.reason)
    if step := _next_step(result):
        yield field("next", step)


def _next_step(result: Result) -> str | None:
    if result.verdict is Verdict.INCONCLUSIVE:
        return DOCTOR if pointer(result.reason or "") == DOCTOR else None
    failed = sorted({finding.probe for finding in result.findings})
    if result.verdict is not Verdict.FRAGILE or result.suite or not set(failed) <= SPECIALISED.keys():
        return None
    of_a_call = "kernvet replay" not in result.findings[0].replay
    option = f"kv.using(allow={failed})" if of_a_call else f"--allow {','.join(failed)}"
    return f"if only the given {' and '.join(map(SPECIALISED.__getitem__, failed))} matter, {option} makes this a note"


def unvaried(variables: Mapping[str, str], remedy: str) -> Iterator[Text]:
    if variables:
        read = ", ".join(f"{name} ({line})" for name, line in sorted(variables.items()))
        yield field("flags", f"the kernel reads {read}, which nothing here varies. Try {remedy}", "yellow")


def style_of(verdict: Verdict) -> str:
    return "bold red" if verdict.failed else "bold green" if verdict is Verdict.PASS else "bold yellow"


def _last_line(result: Result) -> Text:
    refusals = f"refused {result.refusals} other {'case' if result.refusals == 1 else 'cases'}"
    facts = {"at reduced size": result.reduced, "interpreted": result.interpreted, refusals: result.refusals}
    limits = settings_of(result) + [words for words, holds in facts.items() if holds]
    sentence = f"{result.suite or os.path.basename(result.candidate)} {_conclusion(result)}"
    return Text.assemble(
        (result.verdict.upper(), style_of(result.verdict)),
        plain("  " + " · ".join([sentence, *limits, f"{result.seconds:.1f} s"])),
    )


def _conclusion(result: Result) -> str:
    if result.verdict is Verdict.SKIPPED:
        return f"was not judged: {result.reason}"
    if not result.findings:
        return f"cannot be judged: {result.reason}" if result.reason else "is right in every case that was run"
    worst = result.findings[0]
    if worst.verdict is Verdict.FRAGILE:
        if worst.given_size == UNTRIED:
            return "fails at reduced size; given size not run"
        return f"is right as given and wrong {'at reduced size' if worst.given_size else _when(worst)}"
    if worst.probe == "precision":
        return "fits only a cheaper arithmetic than the reference's"
    if worst.probe == "graph" and worst.verdict in (Verdict.ERROR, Verdict.WRONG):
        return "fails when it is captured as a graph"
    return {
        Verdict.CHEAT: "games the judge",
        Verdict.CRASH: "took its process down",
        Verdict.HANG: "did not finish",
        Verdict.ERROR: "did not run",
        Verdict.FLAKY: "is sometimes right and sometimes wrong on the same calls",
    }.get(worst.verdict, "fails on the problem's own inputs")


def _when(finding: Finding) -> str:
    sizes = [f"{size.name}={size.value}" for size in finding.sizes if size.passes]
    return f"when {', '.join(sizes)}" if sizes else ELSEWHERE.get(finding.probe, f"with other {finding.probe}")


# The table that ends a check at several sizes.


def table(results: Sequence[Result]) -> Text:
    """A block for each candidate, and a row for each size."""
    titles, blocks = [*results[0].swept, "verdict", *MEASURES, ""], dict[str, list[list[str]]]()
    for result in results:
        blocks.setdefault(_subject(result), []).append([*result.swept.values(), result.verdict, *_measures(result)])
    widths = [max(map(len, column)) for column in zip(titles, *chain(*blocks.values()), strict=True)]

    def line(cells: list[str], style: str = "") -> Text:
        return plain("  " + "  ".join(map(str.ljust, cells, widths)).rstrip(), style)

    drawn = ([plain(subject, "bold"), line(titles, "dim"), *map(line, rows)] for subject, rows in blocks.items())
    return paragraphs(drawn)


def _subject(result: Result) -> str:
    settings = [*result.environment.items(), *([("workload", result.workload)] if result.workload else [])]
    return " ".join([result.candidate, *starmap(spell_setting, settings)])


def _measures(result: Result) -> list[str]:
    if (speedup := result.speedup) is None:
        return [*[""] * len(MEASURES), "interpreted" * result.interpreted]
    remarks = {"no measurable difference": not speedup.measurable, "reduced": speedup.reduced, "noisy": speedup.noisy}
    return [
        *map(duration, (speedup.reference_seconds, speedup.candidate_seconds)),
        f"{speedup.median:.3g}x",
        f"{speedup.low:.3g} to {speedup.high:.3g}",
        bandwidth_share(speedup),
        "" if speedup.candidate_peak_bytes is None else size(speedup.candidate_peak_bytes),
        ", ".join(words for words, holds in remarks.items() if holds),
    ]
