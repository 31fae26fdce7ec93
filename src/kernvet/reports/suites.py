"""A suite's report: a line for each case that failed, one account for each cause, and what the run reached."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain

from rich.text import Text

from kernvet.core.result import Result, Verdict, json_value
from kernvet.core.words import counted, listed
from kernvet.reports import evidence, terminal
from kernvet.reports.text import clipped, field, paragraphs, plain, styled
from kernvet.space.config import phrase
from kernvet.space.cover import Coverage
from kernvet.suites.plan import CHOICES
from kernvet.suites.summary import Explanation, Seen, Summary

LISTED = 3  # combinations that were not reached, and reasons of one kind
WIDTH = evidence.UNCHECKED_WIDTH
COMBINATIONS = {1: "levels", 2: "pairs", 3: "triples"}
NOTHING_JUDGED = "every case was skipped, so nothing was judged"


def case_line(result: Result) -> Text:
    word = (f"  {result.verdict.upper():<7}", terminal.style_of(result.verdict))
    return Text.assemble(word, plain(f"  {result.id}  "), plain(phrase(result.config), "dim"))


def report(summary: Summary, results: Sequence[Result] = ()) -> Text:
    """Of the `results` that no cause explains, the first with each fault is shown in full."""
    found = summary.explanations
    blocks = [list(_cause(explanation, f"Cause {at} of {len(found)}")) for at, explanation in enumerate(found, 1)]
    blocks += [[*_unexplained(result)] for result in _firsts(summary, results)]
    return paragraphs([*blocks, [closing(summary)]])


def closing(summary: Summary) -> Text:
    return Text("\n").join([*_remarks(summary), Text(), _last_line(summary)])


def _cause(found: Explanation, title: str) -> Iterator[Text]:
    cases = f"in {counted(len(found.members), 'case')}" if found.members else "met only while shrinking"
    yield plain(f"{title}: {found.fault}, {cases}", "bold red")
    why = "the runs allowed for shrinking were spent" if found.cut_short else "no condition survived testing"
    yield from map(styled, evidence.cause(json_value(asdict(found.cause)), f"not known: {why}"))
    yield Text()
    yield from terminal.evidence_of(found.smallest.findings[0])


def _firsts(summary: Summary, results: Sequence[Result]) -> list[Result]:
    explained = {member for found in summary.explanations for member in found.members}
    loose = [result for result in results if result.verdict.failed and result.id not in explained]
    return sorted({Seen.of(result).fault: result for result in reversed(loose)}.values(), key=loose.index)


def _unexplained(result: Result) -> Iterator[Text]:
    yield plain(f"{result.id}: {Seen.of(result).fault}", "bold red")
    yield field("config", phrase(result.config))
    yield Text()
    yield from terminal.evidence_of(result.findings[0])


def _remarks(summary: Summary) -> Iterator[Text]:
    seen = summary.seen
    yield field("coverage", _coverage(summary.coverage))
    if probes := dict.fromkeys(probe for case in seen for probe in case.probes):
        others = ", ".join(name for name in CHOICES if name not in probes)
        yield field("probes", ", ".join(probes) + (f". Not run: {others}" if others else ""))
    yield from terminal.unvaried({name: at for case in seen for name, at in case.unvaried.items()}, "a kv.Env knob")
    for verdict in (Verdict.INCONCLUSIVE, Verdict.SKIPPED, Verdict.KNOWN):
        reasons = Counter(case.reason for case in seen if case.verdict is verdict).most_common()
        yield from (field(verdict, f"{counted(count, 'case')}: {reason}") for reason, count in reasons[:LISTED])
        if rest := sum(count for _, count in reasons[LISTED:]):
            yield field(verdict, f"{counted(rest, 'case')} for other reasons")
    for name, count in Counter(limit.name for case in seen for limit in case.limits).items():
        first = next(limit for case in seen for limit in case.limits if limit.name == name)
        yield field("limit", f"{counted(count, 'case')}: {evidence.limit(name, first.message)}")
        yield field("", first.replay, "dim")
    passes = (case for case in seen if case.verdict is Verdict.PASS)
    left = Counter(each.message for case in passes for each in case.unchecked).most_common()
    yield from (field("unchecked", f"{counted(n, 'case')}: {clipped(text, WIDTH)}") for text, n in left[:LISTED])
    if rest := len(left[LISTED:]):
        yield field("unchecked", f"and {rest:,} more, which --json lists")
    for reason, count in Counter(reason for case in seen for reason in case.now_passes).items():
        stands = any(case.verdict is Verdict.KNOWN and case.reason == reason for case in seen)
        advice = "Narrow its condition" if stands else "Remove it"
        yield field("stale", f"a known failure now passes, in {counted(count, 'case')}: {reason}. {advice}", "yellow")


def _coverage(reached: Coverage) -> str:
    noun = COMBINATIONS.get(reached.strength, f"combinations of {reached.strength} knobs")
    missing = "; ".join(map(phrase, reached.missing[:LISTED]))
    more = f"; and {len(reached.missing) - LISTED:,} more" if len(reached.missing) > LISTED else ""
    return f"{reached.reached:,} of {reached.total:,} valid {noun} judged" + f". Not {missing}{more}" * bool(missing)


def _last_line(summary: Summary) -> Text:
    counts = Counter(case.verdict for case in summary.seen)
    told = NOTHING_JUDGED if set(counts) == {Verdict.SKIPPED} else None
    told = told or terminal.spell_counts(counts)
    sentence = " · ".join([f"  {summary.name}, {counted(len(summary.seen), 'case')}: {told}", *_reach(summary.seen)])
    return Text.assemble((summary.verdict.upper(), terminal.style_of(summary.verdict)), plain(sentence))


def _reach(seen: Sequence[Seen]) -> Iterator[str]:
    passes = [case for case in seen if case.verdict is Verdict.PASS]
    yield from ["interpreted"] * any(case.interpreted for case in seen)
    if bare := sum(case.kernel_ran is False for case in passes):
        yield f"{terminal.NO_KERNEL} in {counted(bare, 'case')}"
    if limits := dict.fromkeys(limit.name for case in passes for limit in case.limits):
        yield f"limits: {', '.join(limits)}"
    names = (terminal.unchecked_names(case.unchecked, case.probes, case.skipped) for case in passes)
    if left := dict.fromkeys(chain.from_iterable(names)):
        yield f"unchecked: {listed([*left], terminal.NAMED)}"


def tally(summaries: Sequence[Summary]) -> Text:
    counts = Counter(summary.verdict for summary in summaries)
    return plain(f"{len(summaries)} suites: {terminal.spell_counts(counts)}", "bold")
