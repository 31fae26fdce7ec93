"""The first draw with other strides: all inputs together, then one at a time."""

from contextlib import nullcontext

from torch import Tensor

from kernvet.contracts.comparison import Standing
from kernvet.oracle.cases import Cases, Variant
from kernvet.oracle.made import Made
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged, Unusable
from kernvet.oracle.varying import layouts
from kernvet.oracle.varying.layouts import FORMS
from kernvet.problems.pair import Case
from kernvet.results import BadInput
from kernvet.runtime.channel import Message
from kernvet.runtime.parcels import same_bytes
from kernvet.runtime.trees import Arguments

ALL, EXPANDED = "all", "expanded"


def plan(cases: Cases, probe: str) -> Message:
    first = cases.reference.draw(0).tensors
    keys = {
        form: [key for key in first if _changed(cases, form, key, first[key]) is not None]
        for form in (*FORMS, EXPANDED)
    }
    together = [f"{form}:{ALL}" for form, found in keys.items() if len(found) > 1]
    only = [f"{form}:{found[0]}" for form, found in keys.items() if len(found) == 1]
    alone = [f"{form}:{key}" for form, found in keys.items() if len(found) > 1 and form != "offset" for key in found]
    order = [*FORMS, EXPANDED]
    names = sorted(together + only, key=lambda name: order.index(name.partition(":")[0])) + alone
    return {"names": names, "reason": "no input has more than one element"}


def _changed(cases: Cases, form: str, key: str, tensor: Tensor) -> Tensor | None:
    if form != EXPANDED:
        return layouts.relaid(tensor, form)
    if key not in cases.values.resamplable or any(key in step for step in cases.own.runner.effects):
        return None
    return layouts.expanded(tensor, cases.values.structure(key, tensor))


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    form, _, which = case.name.partition(":")
    if form not in (*FORMS, EXPANDED):
        raise BadInput(f"--case {case.id} is not a case. Copy the command from a finding.")
    calls, keys = [], set[str]()
    for call in cases.draws(0):
        new = {key: _changed(cases, form, key, t) for key, t in call.tensors.items() if which in (ALL, key)}
        changed = {key: tensor for key, tensor in new.items() if tensor is not None}
        calls.append(Arguments(call.frame, call.tensors | changed))
        keys |= set(changed)
    if not keys:
        raise Unusable("it does not apply to this problem")
    words = "expanded along the first axis" if form == EXPANDED else FORMS[form][0]
    label, runner = f"{cases.values.spell(sorted(keys))} {words}", Runner(cases.reference, calls, {})
    if form == EXPANDED:
        return cases.vetted(case, [(label, runner)])
    _require_same_answers(cases.own, runner)
    return Staged(label, cases.own, calls)


def _require_same_answers(own: Made, runner: Runner) -> None:
    try:
        other = runner.outputs(nullcontext())
    except Exception:
        raise Unusable("the reference does not accept it") from None
    if other.kinds == own.own.kinds and all(same_bytes(t, other.tensors[n]) for n, t in own.own.tensors.items()):
        return
    if own.judge(other, None, None, False).standing is not Standing.INSIDE:
        raise Unusable("the reference itself answers otherwise")
