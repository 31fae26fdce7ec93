"""Calls for one graph to replay: fresh draws, other lengths and indices, padded batches, or a suite's own steps."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.oracle.cases import STATEFUL_CALLS, Cases, Variant
from kernvet.oracle.graphs import buckets
from kernvet.oracle.graphs.captured import Bucketed, Captured, Replayed
from kernvet.oracle.made import Made
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged, Unusable
from kernvet.oracle.varying import floats, lengths
from kernvet.oracle.varying.values import with_values
from kernvet.problems.pair import Case
from kernvet.runtime.channel import Message
from kernvet.runtime.trees import Arguments, Outputs

CALLS = 4  # the first may have to stand as the warm-up, and a message carries the results of no more
SHORTER = "shorter"  # the lengths of the case `lengths`, the other way round
EAGER = "eager:"  # starts the name of a case that tries other lengths without a graph


def plan(cases: Cases, probe: str) -> Message:
    """`fixed` are the cases whose integers no draw varies."""
    reference, own = cases.reference, Captured(cases.reference, [cases.reference.draw(0)], {})
    buckets.require_names(reference, [step for _, step in own.captured(0)])
    if reference.stepped:
        reason = f"no step calls {' or '.join(reference.graph.steps)}. Name the methods to capture in kv.Graph(steps=)"
        return {"names": ["steps"] if own.captured(0) else [], "fixed": [], "reason": reason}
    found = {name: keys for name in lengths.RULES if (keys := lengths.inputs(cases, name))}
    fixed = [name for name, keys in found.items() if any(lengths.is_fixed(cases, key) for key in keys)]
    further = {SHORTER: "lengths" in found, "padded": buckets.batches(reference, own.calls[0])}
    return {"names": ["draws", *found, *filter(further.get, further)], "fixed": fixed}


def make(cases: Cases, case: Case, variant: Variant) -> Staged:
    reference, rule = cases.reference, case.name.removeprefix(EAGER)
    if reference.stepped != (case.name == "steps"):
        raise Unusable("it does not apply to this problem")
    if case.name == "steps":
        label = f"{', '.join(reference.graph.steps)} replayed from a graph"
        return Replayed(label, Made(case, Bucketed(reference, [reference.draw(0)], {}), cases.grounds))
    if case.name == "draws":
        return _drawn(cases, case)
    if case.name == "padded":
        sizes = buckets.batches(reference, reference.draw(0))
        calls = [buckets.first_rows(reference, _alike(cases, at), rows) for at, rows in enumerate(sizes)]
        label = f"batches of {', '.join(map(str, sizes))}, padded to their buckets and replayed from graphs"
        return Replayed(label, cases.vetted(case, [(label, Bucketed(reference, calls, {}))] if calls else []).made)
    other = cases.vetted(case, _other_integers(cases, rule))
    if case.name.startswith(EAGER):
        return _Control(other.label, Made(case, Runner(reference, other.calls[:1], {}), cases.grounds))
    return Replayed(f"a graph replayed with {other.label}", other.made)


def _other_integers(cases: Cases, rule: str) -> Iterator[tuple[str, Runner]]:
    """The third call has the given ones, which are longer than those that were captured; or else the reverse."""
    rule, reverse = "lengths" if rule == SHORTER else rule, rule == SHORTER
    keys, draws = lengths.inputs(cases, rule), [_alike(cases, number) for number in range(CALLS)]
    for change in lengths.RULES[rule] if keys else ():
        calls = [d if (at == 2) != reverse else lengths.changed(d, keys, change) for at, d in enumerate(draws)]
        moved = any(not torch.equal(change(draws[0].tensors[key]), draws[0].tensors[key]) for key in keys)
        for count in (CALLS, STATEFUL_CALLS) if moved else ():
            yield f"other values of {cases.values.spell(keys)}", Captured(cases.reference, calls[:count], {})


def _drawn(cases: Cases, case: Case) -> Replayed:
    """Judged as draws are. A stateful reference may have room for fewer calls."""
    calls, second = [_alike(cases, number) for number in range(CALLS)], cases.reference.draw(1)
    if calls[1] is not second and _layout(second) == _layout(calls[0]):  # other numbers, for a host step to bring in
        calls[-1] = second
    for tried in (calls, calls[:STATEFUL_CALLS]):
        made = Made(case, Captured(cases.reference, tried, {}), cases.grounds)
        with suppress(Exception):
            _ = made.own
            return Replayed("a graph replayed on fresh draws", made)
    raise Unusable("the reference raises")


def _alike(cases: Cases, number: int) -> Arguments:
    """A draw that fits the first one's buffers. Where it has other shapes, the first with its values moved."""
    first, drawn = cases.reference.draw(0), cases.reference.draw(number)
    if (drawn.frame, _layout(drawn)) == (first.frame, _layout(first)):
        return drawn
    free = {key: first.tensors[key].detach() for key in cases.values.resamplable}
    moved = {key: floats.rolled(tensor, cases.values.structure(key, tensor), number) for key, tensor in free.items()}
    return with_values(first, moved)


def _layout(call: Arguments) -> list[Any]:
    return [(tensor.shape, tensor.stride(), tensor.dtype) for tensor in call.tensors.values()]


class _Control(Staged):
    """Our lengths may break a promise among the inputs that the reference does not need. No graph is to blame."""

    def judge(self, actual: Outputs, reports: Sequence[Message], conduct: str | None, **rule: Any) -> Comparison:
        comparison = super().judge(actual, reports, conduct, **rule)
        if comparison.standing is not Standing.OUTSIDE:
            return comparison
        reason = f"with {self.label}, a first eager call already differs from the reference"
        return Comparison(Standing.UNCLEAR, reason=reason)
