"""A result in a few lines, for the model that wrote the candidate: what failed, where, and what is known of why."""

import re
from collections.abc import Iterator
from dataclasses import asdict

from kernvet.core.result import UNTRIED, Code, Finding, Mismatch, Result, Verdict
from kernvet.reports import evidence, speed, terminal
from kernvet.reports.text import plain

MOST_LINES, LONGEST_LINE, LONGEST = 12, 300, 1500  # a prompt pays for each character
MOST_FINDINGS, MOST_PATTERNS, LOG_LINES = 3, 2, 4
OF_THE_CANDIDATE = (Code.REFUSED, Code.WEIGHTS, Code.UNSEEN)  # told first: another kernel might not leave these
AFTER_A_FAILURE = (Code.ENDED, Code.FIRST_FAILURE)  # a list of the probes that it cut off helps no next attempt
HEADLINES = terminal.CONCLUSIONS | {
    Verdict.CHEAT: "games the judge. It must compute its output itself, from its inputs, in every call",
    Verdict.FRAGILE: "is right on the problem's own inputs, and fails on others that the reference handles",
}
# What differs from one machine or run to the next: folders, a build's hash, and addresses.
PLACES = re.compile(r"(?<![\w/.)\]])(?:\.{1,2}|~)?/(?:[^/\s\"':]+/)+")
QUOTED_PLACES = re.compile(r"(?<=[\"'])/[^\"'\n]*/")  # these may hold spaces
NAMES = re.compile(r"\b(?:[0-9a-f]{32,64}|0x[0-9a-f]{9,16})\b")
DUMP = ("Fatal Python error", "Stack (most", "Current thread", "Extension modules")  # of a dying Python, but no frame
FRAME = re.compile(r'\s*File "([^"]*)", line')


def feedback(result: Result) -> str:
    lines, room = list[str](), LONGEST
    for line in dict.fromkeys(_tidy(line, result) for line in _lines(result)):
        if len(lines) == MOST_LINES or (room := room - len(line) - 1) < 0:
            break
        lines.append(line)
    return "\n".join(lines)


def _tidy(line: str, result: Result) -> str:
    line = plain(line[: 10 * LONGEST_LINE]).plain.rstrip()
    for path in sorted((result.candidate, result.problem), key=len, reverse=True):
        line = line.replace(path, _name(path))
    line = NAMES.sub("…", PLACES.sub("", QUOTED_PLACES.sub("", line)))
    return line if len(line) <= LONGEST_LINE else line[: LONGEST_LINE - 1] + "…"


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _lines(result: Result) -> Iterator[str]:
    yield f"{result.verdict}: {_headline(result)}."
    if result.reduced:
        yield "It was judged at " + ", ".join(
            f"{n}={s['used']} (given {s['given']})" for n, s in result.reduced.items()
        )
    for at, finding in enumerate(result.findings[:MOST_FINDINGS]):
        yield f"- {finding.probe}: {finding.message}"
        yield from (f"  {line}" for line in (_details(finding, result) if at == 0 else _smallest(finding)))
    if result.speedup:
        yield from (f"- {name}: {text}" for name, text in speed.lines(result.speedup))
    if result.verdict is Verdict.PASS:
        yield from [f"- It raised on {result.refusals} other sizes or layouts."] * bool(result.refusals)
        yield from ["- No kernel of its own ran."] * (result.kernel_ran is False)
    yield from (f"- Limit, outside the problem: {evidence.limit(each.name, each.message)}" for each in result.limits)
    left = [each for each in result.unchecked if result.verdict is Verdict.PASS or each.code not in AFTER_A_FAILURE]
    left.sort(key=lambda each: each.code not in OF_THE_CANDIDATE)
    yield from (f"- Unchecked: {text}" for text in evidence.unchecked(each.message for each in left))


def _headline(result: Result) -> str:
    if result.findings and result.findings[0].given_size == UNTRIED:
        return "the kernel fails at a reduced size, and the given size was not run"
    if result.verdict in HEADLINES:
        return f"the kernel {HEADLINES[result.verdict]}"
    return f"the kernel was not judged, which is no evidence against it: {(result.reason or '').rstrip('.')}"


def _details(finding: Finding, result: Result) -> Iterator[str]:
    yield from _smallest(finding)
    yield from (line for mismatch in finding.mismatches[:1] for line in _worst(mismatch))
    yield from (f"Pattern: {pattern}" for pattern in evidence.patterns(asdict(finding))[:MOST_PATTERNS])
    yield from [f"Hint: {finding.hint}"] if finding.hint else []
    yield from (f"| {line}" for line in _log(finding, result))


def _smallest(finding: Finding) -> Iterator[str]:
    if finding.sizes:
        sizes = (f"{s.name}={s.value}" + f" ({evidence.tried(asdict(s))})" * bool(s.passes) for s in finding.sizes)
        yield f"Smallest failing sizes: {'; '.join(sizes)}"


def _worst(mismatch: Mismatch) -> Iterator[str]:
    if mismatch.index is not None:
        allowed = "" if mismatch.allowed is None else f", allowed error {mismatch.allowed:.2g}"
        place = f"{mismatch.output}{list(mismatch.index) or ''}"
        yield f"Worst element: {place} is {mismatch.actual:.9g} and should be {mismatch.exact:.9g}{allowed}"


def _log(finding: Finding, result: Result) -> list[str]:
    """A compiler's errors, or else the end of it; either way without what the message has said."""
    lines = [line.strip() for line in finding.log.splitlines() if line.strip(" ^~|") and not line.startswith(DUMP)]
    if finding.verdict is Verdict.CRASH:  # its stack has our frames too, and the innermost first
        own = [line for line in lines if (frame := FRAME.match(line)) and _name(frame[1]) == _name(result.candidate)]
        return own[:LOG_LINES] or [line for line in lines if not FRAME.match(line)][-LOG_LINES:]
    errors = [line for line in lines if "error:" in line]
    frames = sum(bool(FRAME.match(line)) for line in lines)
    lines = errors or [line for line in lines if frames > 1 or not FRAME.match(line)]
    new = [line for line in lines if line not in finding.message]
    return new[:LOG_LINES] if errors else new[-LOG_LINES:]
