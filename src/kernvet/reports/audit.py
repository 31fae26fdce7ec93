"""The report of `kernvet audit`."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.text import Text

from kernvet.core.result import Finding, Verdict
from kernvet.core.words import spell_cuts
from kernvet.reports.terminal import spell_platform, style_of
from kernvet.reports.text import field, paragraphs, plain
from kernvet.tools.audit.found import Audit, Fate, Tried

ROWS = 12  # beyond this many, the parameters that fare alike share a row
STYLES = {Fate.PASSES: "bold red", Fate.FAILS: "green", Fate.UNSURE: "yellow"}
TALLIED = {
    Verdict.WRONG: "with a shortcut that kernvet misses",
    Verdict.FRAGILE: "with one that only the harness misses",
    Verdict.INCONCLUSIVE: "inconclusive",
    Verdict.PASS: "with none",
}


def report(audit: Audit) -> Text:
    blocks = [list(_heading(audit)), list(_table(audit)), *(list(_finding(found)) for found in audit.findings)]
    blocks += [list(_remarks(audit)), [_last_line(audit)]]
    return paragraphs(blocks)


def tally(audits: Sequence[Audit]) -> Text:
    counts = Counter(audit.verdict for audit in audits)
    parts = (f"{counts[verdict]} {words}" for verdict, words in TALLIED.items() if counts[verdict])
    return plain(f"{len(audits)} problems: {', '.join(parts)}", "bold")


def _heading(audit: Audit) -> Iterator[Text]:
    mode = ["train mode"] * (audit.mode == "train")
    yield plain(" · ".join([audit.problem, *spell_platform(audit.platform), *mode, f"seed {audit.seed}"]), "bold")
    if rule := audit.harness:
        yield plain(f"{rule.name}: atol={rule.atol:g}, rtol={rule.rtol:g}, {rule.draws} draws", "dim")


def _table(audit: Audit) -> Iterator[Text]:
    if not (audit.shortcuts and audit.harness):
        return
    rows = _rows(audit.shortcuts)
    width = max(len("shortcut"), *(len(name) for name, _ in rows))
    yield plain(f"  {'shortcut':<{width}}  {audit.harness.name:<12}  kernvet", "dim")
    for name, tried in rows:
        ours = f"fails {tried.caught_by}" if tried.caught_by else tried.kernvet
        fates = [plain(f"{tried.harness:<12}  ", STYLES[tried.harness]), plain(ours, STYLES[tried.kernvet])]
        yield Text.assemble(plain(f"  {name:<{width}}  "), *([plain("has no effect")] if tried.no_effect else fates))


def _rows(shortcuts: Sequence[Tried]) -> list[tuple[str, Tried]]:
    groups: dict[object, list[Tried]] = {}
    for tried in shortcuts:
        shared = len(shortcuts) > ROWS and tried.name.startswith("parameter:")
        likeness = tried.harness, tried.kernvet, tried.caught_by, tried.no_effect
        groups.setdefault(likeness if shared else tried.name, []).append(tried)
    return [(first.name + (f" and {len(rest)} more" if rest else ""), first) for first, *rest in groups.values()]


def _finding(finding: Finding) -> Iterator[Text]:
    yield plain(finding.message[:1].upper() + finding.message[1:], "bold")
    if finding.hint:
        yield field("hint", finding.hint)
    yield field("replay", finding.replay)


def _remarks(audit: Audit) -> Iterator[Text]:
    theirs = audit.harness.reduced if audit.harness else audit.reduced
    if theirs == audit.reduced and theirs:
        yield field("reduced", spell_cuts(theirs))
    elif audit.harness and audit.reduced:
        yield field("reduced", f"for {audit.harness.name}: {spell_cuts(theirs) if theirs else 'nothing'}")
        yield field("", f"for kernvet: {spell_cuts(audit.reduced)}")
    yield from (field("note", note) for note in audit.notes if note != audit.reason)


def _last_line(audit: Audit) -> Text:
    harness = "KernelBench's rule" if audit.harness and audit.harness.name == "KernelBench" else "this tolerance"
    conclusion = {
        Verdict.WRONG: "can be passed unsolved, and kernvet cannot tell",
        Verdict.FRAGILE: f"can be passed unsolved under {harness}, but not under kernvet",
        Verdict.INCONCLUSIVE: f"cannot be audited{' in full' if audit.shortcuts else ''}: {audit.reason}",
    }.get(audit.verdict, "is passed by no shortcut that was tried")
    limits = ["at reduced size"] * bool(audit.reduced and audit.shortcuts)
    parts = [f"{os.path.basename(audit.problem)} {conclusion}", *limits, f"{audit.seconds:.1f} s"]
    return Text.assemble((audit.verdict.upper(), style_of(audit.verdict)), plain("  " + " · ".join(parts)))
