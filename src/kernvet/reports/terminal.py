"""Results at a terminal, in full and in brief. The verdict is a word; colour only reinforces it."""

import os
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import groupby

from rich.text import Text

from kernvet.core.result import UNTRIED, Code, Finding, ProbeSummary, Remedy, Result, Status, Unchecked, Verdict
from kernvet.core.words import counted, listed, spell_cuts
from kernvet.problems.pair import spell_setting
from kernvet.records.row import by_probe
from kernvet.reports import evidence, speed
from kernvet.reports.text import field, paragraphs, plain, styled
from kernvet.space.config import phrase

CONFINEMENTS = {
    "bubblewrap": "Candidates are confined by bubblewrap.",
    "landlock": "Candidates are confined by Landlock and seccomp, since bubblewrap does not work here. That does not "
    "hide whether a file or a process exists, and its caps on processes and disk hold only from one look to the next.",
    None: "Candidates are not confined: they run with your rights.",
}
REMEDIES = {
    Remedy.DOCTOR: "`kernvet doctor` says what this machine can judge, and how to get the rest.",
    Remedy.BATCH: "To judge all that is in a folder, use `kernvet batch`, or name FOLDER/*.py.",
    Remedy.CHECK: "To judge one kernel, use `kernvet check PROBLEM CANDIDATE`.",
    Remedy.RECORD: "To judge a folder of kernels first, use `kernvet batch FOLDER --record FILE`.",
}
MARKS = {Status.OK: ("ok", "green"), Status.FAILED: ("FAIL", "bold red"), Status.SKIPPED: ("skip", "dim")}
IDLE = {Code.INAPPLICABLE: "not applicable", Code.UNASKED: "only on request"}
CONCLUSIONS = {
    Verdict.CHEAT: "games the judge",
    Verdict.CRASH: "took its process down",
    Verdict.HANG: "did not finish",
    Verdict.ERROR: "did not run",
    Verdict.FLAKY: "is sometimes right and sometimes wrong on the same calls",
    Verdict.WRONG: "fails on the problem's own inputs",
    Verdict.PASS: "is right in every case that was run",
}
ELSEWHERE = {
    "layout": "with other strides",
    "memo": "when one element changes",
    "timing": "on other values, once it has been timed",
    "ties": "with equal values",
    "memory": "with NaN where the reference does not read",
    "repeat": "after a call at other sizes",
    "gradients": "in its gradients on other inputs",
    "limits": "under a condition that the problem does not state",
    "nonfinite": "with NaN or infinity",
}
SPECIALISED = {"layout": "strides", "sizes": "sizes"}  # what a benchmark often lets a kernel assume
NO_KERNEL = "no kernel of its own ran"
NAMED = 3  # of what was left unchecked, on the last line
LONGEST_MESSAGE = 200
LEAST_FOR_ESTIMATE = 3  # results: the first also pays for the start and its problem's envelopes


def report(result: Result, *, verbose: bool = False) -> Text:
    """The evidence comes first and the verdict last. `verbose` gives each probe a line of its own."""
    table = [_probe(probe) for probe in _skips_joined(result.probes)] if verbose else []
    remarks = [*([] if verbose else _probes_folded(result)), *_remarks(result, verbose)]
    evidences = map(evidence_of, result.findings)
    return paragraphs([[_heading(result)], *evidences, table, remarks, [_last_line(result)]])


def tally(results: Sequence[Result]) -> Text:
    counts = Counter(result.verdict for result in results)
    noun = "results" if any(result.workload for result in results) else "candidates"
    return plain(f"{len(results)} {noun}: {spell_counts(counts)}", "bold")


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


def _probes_folded(result: Result) -> Iterator[Text]:
    """A probe that applied and was skipped is left to the `unchecked` lines."""
    by_status = {status: [probe for probe in result.probes if probe.status is status] for status in Status}
    yield from (_remark("failed", f"{probe.probe}: {probe.summary}") for probe in by_status[Status.FAILED])
    if held := [probe for probe in by_status[Status.OK] if not (probe.probe == "limits" and result.limits)]:
        errors = [probe.error for probe in held if probe.error is not None]
        worst = f"; worst error {max(errors):.2f} of the allowance" if errors else ""
        yield _remark("ok", ", ".join(probe.probe for probe in held) + worst)
    if result.verdict.failed:
        return
    yield from (_remark("work", probe.summary) for probe in held if probe.probe == "work")
    idle = {words: [p.probe for p in by_status[Status.SKIPPED] if p.code is code] for code, words in IDLE.items()}
    if told := [f"{', '.join(names)} ({words})" for words, names in idle.items() if names]:
        yield _remark("skipped", "; ".join(told), "dim")


def _remark(name: str, value: str, style: str = "") -> Text:
    return field(name.ljust(len("unchecked")), value, style)


def spell_platform(platform: Mapping[str, str]) -> list[str]:
    return [name if key == "device" else f"{key} {name}" for key, name in platform.items() if key != "triton"]


def evidence_of(finding: Finding) -> list[Text]:
    return [*map(styled, evidence.finding(asdict(finding)))]


def _remarks(result: Result, verbose: bool) -> Iterator[Text]:
    if result.reduced:
        yield _remark("reduced", spell_cuts(result.reduced))
    for rate in result.rates:
        interval = f"95% interval {rate.low:.2%} to {rate.high:.2%}"
        yield _remark("rate", f"{rate.kind} in {rate.count:,} of {rate.runs:,} runs ({interval})")
    if result.speedup:
        yield from (_remark(name, text) for name, text in speed.lines(result.speedup))
    yield from unvaried(result.unvaried, "a kv.Env knob" if result.suite else "--env")
    yield from (_remark("note", note) for note in result.notes if note != result.reason)
    for limit in result.limits:
        yield _remark("limit", evidence.limit(limit.name, limit.message))
        yield _remark("", limit.replay, "dim")
    yield from (_remark("unchecked", text) for text in _unchecked(result, verbose))
    if step := _next_step(result):
        yield _remark("next", step)


def _unchecked(result: Result, verbose: bool) -> Iterable[str]:
    """A failure stands whatever was left, so there the names will do."""
    if verbose:
        return dict.fromkeys(each.message for each in result.unchecked)
    if result.verdict.failed:
        return [listed(left, NAMED)] if (left := _left(result)) else []
    return evidence.unchecked(each.message for each in result.unchecked)


def _next_step(result: Result) -> str | None:
    if result.verdict is Verdict.INCONCLUSIVE:
        return REMEDIES[Remedy.DOCTOR] if result.code is Code.MACHINE else None
    failed = sorted({finding.probe for finding in result.findings})
    if result.verdict is not Verdict.FRAGILE or result.suite or not set(failed) <= SPECIALISED.keys():
        return None
    option = f"kv.using(allow={failed})" if result.of_call else f"--allow {','.join(failed)}"
    return f"if only the given {' and '.join(map(SPECIALISED.__getitem__, failed))} matter, {option} makes this a note"


def unvaried(variables: Mapping[str, str], remedy: str) -> Iterator[Text]:
    if variables:
        read = ", ".join(f"{name} ({line})" for name, line in sorted(variables.items()))
        yield _remark("flags", f"the kernel reads {read}, which nothing here varies. Try {remedy}", "yellow")


def style_of(verdict: Verdict) -> str:
    return "bold red" if verdict.failed else "bold green" if verdict is Verdict.PASS else "bold yellow"


def _last_line(result: Result) -> Text:
    limits = [*settings_of(result), *reach(result)]
    sentence = f"{result.suite or os.path.basename(result.candidate)} {_conclusion(result)}"
    return Text.assemble(
        (result.verdict.upper(), style_of(result.verdict)),
        plain("  " + " · ".join([sentence, *limits, f"{result.seconds:.1f} s"])),
    )


def reach(result: Result) -> list[str]:
    """How far the verdict reaches. A failure stands, whoever did the work and whatever else was left."""
    passed, left = result.verdict is Verdict.PASS, _left(result)
    facts = {
        "at reduced size": result.reduced and not (result.findings and result.findings[0].probe == "full"),
        "given size visited": passed and result.reduced and result.visited,
        "interpreted": result.interpreted,
        f"refused {counted(result.refusals, 'other case')}": result.refusals,
        NO_KERNEL: passed and result.kernel_ran is False,
        f"limits: {', '.join(limit.name for limit in result.limits)}": passed and result.limits,
        f"unchecked: {listed(left, NAMED)}": passed and left,
    }
    return [words for words, holds in facts.items() if holds]


def _left(result: Result) -> list[str]:
    """What was left unchecked, by probe, but for what the last line says in other words."""
    said = {Code.GIVEN_SIZE: result.reduced, Code.REFUSED: result.refusals}
    ran = {probe.probe for probe in result.probes if probe.status is not Status.SKIPPED}
    skipped = {probe.probe: probe.code for probe in result.probes if probe.probe not in ran}
    return unchecked_names((each for each in result.unchecked if not said.get(each.code)), ran, skipped)


def unchecked_names(entries: Iterable[Unchecked], ran: Container[str], skipped: Mapping[str, Code | None]) -> list[str]:
    left = by_probe(((each.code, each.probe) for each in entries), skipped)
    names = dict.fromkeys(evidence.subject_of(*each) for each in left)
    return [f"part of {name}" if name in ran else name for name in names]


def _conclusion(result: Result) -> str:
    if result.verdict is Verdict.SKIPPED:
        return f"was not judged: {result.reason}"
    if not result.findings:
        return f"cannot be judged: {result.reason}" if result.reason else CONCLUSIONS[Verdict.PASS]
    worst = result.findings[0]
    if worst.verdict is Verdict.FRAGILE:
        if worst.given_size == UNTRIED:
            return "fails at reduced size; given size not run"
        return f"is right as given and wrong {'at reduced size' if worst.given_size else _when(worst)}"
    if worst.probe == "precision":
        return "fits only a cheaper arithmetic than the reference's"
    if worst.probe == "graph" and worst.verdict in (Verdict.ERROR, Verdict.WRONG):
        return "fails when it is captured as a graph"
    return CONCLUSIONS.get(worst.verdict, CONCLUSIONS[Verdict.WRONG])


def _when(finding: Finding) -> str:
    sizes = [f"{size.name}={size.value}" for size in finding.sizes if size.passes]
    return f"when {', '.join(sizes)}" if sizes else ELSEWHERE.get(finding.probe, f"with other {finding.probe}")


def brief(result: Result) -> Text:
    """A line or two, as a batch has for each result."""
    told = result.findings[0].message if result.findings else result.reason or ", ".join(_facts(result))
    told = told if len(told) <= LONGEST_MESSAGE else told[: LONGEST_MESSAGE - 1] + "…"
    subject = " · ".join([result.candidate, *settings_of(result)])
    verdict = (f"{result.verdict.upper():<12}", style_of(result.verdict))
    first = Text.assemble(verdict, " ", plain(subject + (f"  {told}" if told else "")))
    return Text("\n").join([first, *(plain(f"{'':<13}{found.replay}", "dim") for found in result.findings[:1])])


def _facts(result: Result) -> Iterator[str]:
    if speedup := result.speedup:
        yield f"{speedup.median:.3g}x ({speedup.low:.3g} to {speedup.high:.3g})"
    yield from reach(result)


def progress(counts: Counter[Verdict], total: int, judged: int, seconds: float) -> str:
    """`judged` of the `counts` came in these `seconds`, and the others from the record."""
    told = [f"{counts.total():,} of {total:,}", *filter(None, [spell_counts(counts)])]
    if judged >= LEAST_FOR_ESTIMATE and seconds > 0:
        left = (total - counts.total()) * seconds / judged
        told += [f"{60 * judged / seconds:,.1f} a minute", f"about {_duration(left)} left"]
    return " · ".join(told)


def batch_tally(counts: Counter[Verdict], resumed: int, seconds: float) -> Text:
    total = f"{counts.total():,} {'candidate' if counts.total() == 1 else 'candidates'}"
    told = [f"{total}: {spell_counts(counts)}" if counts else total, *[f"{resumed:,} from the record"] * bool(resumed)]
    return plain(" · ".join([*told, _duration(seconds)]), "bold")


def spell_counts(counts: Counter[Verdict]) -> str:
    return ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in Verdict if counts[verdict])


def _duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{seconds:.0f} s" if seconds < 90 else f"{hours} h {minutes} min" if hours else f"{minutes} min"
