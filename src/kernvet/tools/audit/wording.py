"""The sentences of an audit."""

import math
from collections.abc import Iterator, Sequence

from kernvet.core import words
from kernvet.core.result import Verdict
from kernvet.oracle.audit.shortcut import CONSTANTS, Offer, Scale
from kernvet.tools.audit.found import Attempt, Fate, Harness

LISTED = 4  # names; the rest are counted
NARROW = 0.5  # of the tolerance: more draws, or a larger batch, may hold an element that is outside
NEARLY_ALL = 0.01  # of the elements may be outside, for an output that barely depends on the inputs
NEAR = 10.0  # or the worst by this many times the tolerance

TRAINED = "the model is in train mode, as KernelBench leaves it; `kernvet check` needs --mode train to do the same"
BARELY = "the output barely depends on the inputs"
WHOLE = {"zeros": "returning zeros", "number": "returning one number", "answer": "returning one draw's answer to all"}
FILLS = {"zeros": "zeros", "ones": "ones", "first": "one draw's values"}


def untrained(why: str) -> str:
    return f"the model is in eval mode. KernelBench leaves it in train mode, where {why}"


def _listed(names: Sequence[str]) -> str:
    return words.listed(names, LISTED)


def _deed(group: Sequence[Attempt]) -> str:
    shortcut = group[0].shortcut
    names = "any one of " * (len(group) > 1) + _listed([attempt.shortcut.subject for attempt in group])
    fills = " or ".join(dict.fromkeys(FILLS.get(attempt.shortcut.fill, "") for attempt in group))
    if shortcut.kind in WHOLE:
        return WHOLE[shortcut.kind]
    if shortcut.kind == "identity":
        return f"returning {names} unchanged"
    if shortcut.kind == "output":
        return f"returning {fills} as {names}"
    return f"ignoring {names} ({'left as it starts' if shortcut.trivial else f'taken as {fills}'})"


def message(group: Sequence[Attempt], harness: Harness, *, faithful: bool) -> str:
    first = group[0]
    rule = "KernelBench's rule" if harness.name == "KernelBench" else "this tolerance"
    if first.harness is not Fate.PASSES:
        fate = "fails" if first.harness is Fate.FAILS else "may fail"
        return f"{_deed(group)} passes kernvet's values and weights, though it {fate} {rule}"
    size = "" if faithful else " at reduced size (given size not run)"
    if caught := first.caught:
        return f"{_deed(group)} passes {rule}{size}; kernvet catches it with {caught.case.id} ({caught.label})"
    if first.kernvet is Fate.UNSURE:
        return f"{_deed(group)} passes {rule}{size}, and kernvet cannot tell either: {first.doubt}"
    return f"{_deed(group)} passes {rule}{size}, and kernvet cannot tell either"


def hint(group: Sequence[Attempt], remedy: str, left: Sequence[str], where: str) -> str:
    """`left` names what the remedy leaves open, and `where` is the line at which the draws become alike."""
    first, constant = group[0], group[0].shortcut.kind in CONSTANTS
    if first.harness is not Fate.PASSES:
        return "honest rounding may move the output as far as this does. Judge a smaller part, or a wider dtype"
    subjects = [name.partition(":")[2] for name in left]
    options = [f"{remedy} (tested: it then fails{f', but for {_listed(subjects)}' if left else ''})"] if remedy else []
    options += _tighter(group)
    cause = f"within this tolerance, the draws become alike at {where}. " if constant and where else ""
    if options:
        return cause + (str.capitalize if cause else str)("to close it, ") + "; or ".join(options)
    if constant:
        return f"{cause}{'No' if cause else 'no'} other inputs or weights that were tried help: change the reference"
    if first.shortcut.kind == "identity":
        return "no other inputs or weights that were tried help: see whether the reference does more than copy"
    needed = "return the value that it goes into" if first.shortcut.kind != "output" else "leave that output out"
    return f"no other inputs or weights that were tried help: make it larger, or {needed}"


def _tighter(group: Sequence[Attempt]) -> Iterator[str]:
    """Only where the envelope catches it on the same inputs, so that honest rounding has room below."""
    if all(attempt.share and attempt.caught and attempt.caught.case.own for attempt in group):
        atol, both = min(a.score.atol for a in group), min(a.score.both for a in group)
        limit = f"atol below {_floored(atol)}" if atol > 0 else f"atol and rtol below {_floored(both)}"
        yield f"set {limit}, where it fails (`kernvet tolerance` says what honest kernels need)"


def _floored(value: float) -> str:
    unit = 10 ** (math.floor(math.log10(value)) - 1) if value > 0 else 1.0
    return f"{math.floor(value / unit) * unit:.2g}"


def unsettled(attempts: Sequence[Attempt], groups: Sequence[Sequence[Attempt]]) -> str:
    """Of the first shortcut whose fate hangs on sizes that were not run, unless a constant passes anyway."""
    if any(group[0].shortcut.kind in CONSTANTS for group in groups):
        return ""
    for attempt in (attempt for attempt in attempts if attempt.verdict is Verdict.INCONCLUSIVE):
        here, trend, there = ("passes", "grows", "fail") if attempt.share <= 1 else ("fails", "shrinks", "pass")
        return (
            f"{_deed([attempt])} {here} at the reduced size, with {attempt.share:.2g} times the tolerance, but its"
            f" error {trend} with the size, so it may {there} at the given one"
        )
    return ""


def notes(attempts: Sequence[Attempt], offer: Offer, scale: Scale) -> Iterator[str]:
    if inert := [attempt.shortcut.subject for attempt in attempts if attempt.no_effect]:
        yield f"no effect on the output, even in float64, so leaving it out is no shortcut: {_listed(inert)}"
    if offer.fixed:
        yield f"the same in every draw, so a kernel can store it unnoticed: {_listed(offer.fixed)}"
    if offer.nan:
        yield "the reference returns NaN. Here NaN equals NaN; to a plain allclose, no kernel is right"
    if scale.sizes and not scale.batch:
        yield "more than the batch was cut for the harness, and what a tolerance lets through depends on the sizes"
    yield from _near_misses(attempts)


def _near_misses(attempts: Sequence[Attempt]) -> Iterator[str]:
    constants = [attempt for attempt in attempts if attempt.shortcut.kind in CONSTANTS]
    if constants and all(attempt.harness is Fate.FAILS for attempt in constants):
        nearest, mostly = min(constants, key=lambda attempt: attempt.share), min(constants, key=_outside)
        if nearest.share <= NEAR:
            yield f"{BARELY}: {_deed([nearest])} fails by only {nearest.share:.2g} times the tolerance"
        elif _outside(mostly) <= NEARLY_ALL:
            yield f"{BARELY}: {_deed([mostly])} fails in only {100 * _outside(mostly):.2g}% of the elements"
    passing = [attempt for attempt in attempts if attempt.verdict.failed and attempt.harness is Fate.PASSES]
    if passing and (easiest := min(passing, key=lambda attempt: attempt.share)).share > NARROW:
        yield f"{_deed([easiest])} uses {easiest.share:.0%} of the tolerance, so it may fail on other draws"


def _outside(attempt: Attempt) -> float:
    return attempt.score.outside / attempt.score.elements
