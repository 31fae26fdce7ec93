"""The first draw, after another call or with garbage where the reference does not look."""

from kernvet.oracle.cases import Cases, Variant
from kernvet.oracle.staged import Staged, Unusable
from kernvet.oracle.varying.unread import Unread
from kernvet.problems.pair import Case
from kernvet.runtime.channel import Message

LABELS = {
    "poisoned": "NaN in every new tensor",
    "guarded": "garbage in every new tensor, and around the inputs",
    "unread": "garbage in the {} that the reference never reads",
    "unread-nan": "NaN in the {} that the reference never reads",
}


def plan(cases: Cases, probe: str) -> Message:
    unread = Unread(cases)
    return {"names": [name for name in ("unread", "unread-nan") if unread.filled(nan=name == "unread-nan")]}


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    if case.name == "kept":
        before = [] if cases.reference.stateful else cases.draws(1)
        return Staged("the result of an earlier call still held", cases.own, before=before)
    if not case.name.startswith("unread"):
        return Staged(LABELS[case.name], cases.own)
    unread = Unread(cases)
    if not (filled := unread.filled(nan=case.name == "unread-nan")):
        raise Unusable("the reference reads all of its inputs")
    count = sum(int(unread.masks[key].sum()) for key in filled)
    label = LABELS[case.name].format(f"{count:,} elements of {cases.values.spell(list(filled))}")
    return Staged(label, cases.own, [unread.call_with(filled)])
