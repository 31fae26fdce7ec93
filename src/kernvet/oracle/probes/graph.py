"""Calls for one graph to replay: fresh draws, other lengths and indices, padded batches, a larger eager call
between two replays, or a suite's own steps.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.case import Case, spell_sizes
from kernvet.core.protocol import Report
from kernvet.oracle import graphs
from kernvet.oracle.cases import STATEFUL_CALLS, Cases
from kernvet.oracle.expected import Made
from kernvet.oracle.graphs import Bucketed, Captured, Interrupted, Replayed
from kernvet.oracle.inputs.integers import Use, Uses
from kernvet.oracle.inputs.values import with_values
from kernvet.oracle.requests import Axis, Plan, Rule, Variant
from kernvet.oracle.runner import Runner
from kernvet.oracle.staged import Staged, Unusable
from kernvet.tensors.trees import Arguments, Outputs

INTEGERS = (torch.int16, torch.int32, torch.int64)  # narrower ones are codes and masks

Change = Callable[[Tensor], Tensor]
CALLS = 4  # the first may have to stand as the warm-up, and a message carries the results of no more
SHORTER = "shorter"  # the lengths of the case `lengths`, the other way round
EAGER = "eager:"  # starts the name of a case that tries other lengths without a graph
LARGER = "larger"  # starts the name of a case with a larger eager call; the size that grows may follow
MOST_AXES = 3
GROWTHS = (3, 2)  # the first outgrows a workspace that doubles, or is rounded up to a power of two
CHEAP_GROWTH = 16  # for a problem that stays small


# Other lengths and indices for the same buffers. They stay within the range of the given ones.


def _are_offsets(values: Tensor) -> bool:
    return values.dim() == 1 and len(values) > 1 and int(values[0]) == 0 and bool((values.diff() >= 0).all())


def _halved(values: Tensor) -> Tensor:
    """Or nearly: distinct ones stay distinct, as slots to write must, and in order. 0 and sentinels are kept."""
    distinct, which = values.unique(return_inverse=True)
    ranks = torch.arange(len(distinct), device=values.device)
    halves = torch.where(distinct > 0, distinct - distinct // 2, distinct)
    return ((halves - ranks).cummax(0).values + ranks)[which].to(values.dtype)


def _lengths(values: Tensor) -> Tensor:
    """Offsets keep their total, and if they can their longest segment, which another argument may promise."""
    if not _are_offsets(values):
        return _halved(values)
    sizes = values.diff().roll(1)
    if len(sizes) > 1 and bool((sizes == sizes[0]).all()) and sizes[0] > 1:  # there is no other way to move them
        sizes[:2] += torch.tensor([-1, 1], dtype=sizes.dtype, device=sizes.device)
    return torch.cat([values[:1], sizes.cumsum(0).to(values.dtype)])


def _indices(values: Tensor) -> Tensor:
    """The same ones in other places, so that they stay in bounds and distinct."""
    if values.min() == values.max():
        return torch.where(values > 0, values // 2, values)
    moved = values.clone()
    moved[values >= 0] = values[values >= 0].roll(1)
    return moved


# For each kind of integer, its changes, best first. Sizes that must add up to a total can only trade places.
RULES: dict[str, tuple[Change, ...]] = {"lengths": (_lengths, _indices), "indices": (_indices,)}


class _Counts(Uses):
    """`lengths.max()` and `position + 1` are lengths too."""

    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        super().__init__(inputs, frozenset())
        self.counts: set[str] = set()

    def note(self, tensor: Tensor, kind: str) -> list[Use]:
        self.counts |= self._behind(tensor)[0] if kind == "count" else set()
        return super().note(tensor, kind)


def _watched(cases: Cases) -> _Counts:
    _, model, call = next(cases.own.runner.steps([cases.reference.draw(0)]))
    counts = _Counts({key: t for key, t in call.tensors.items() if t.dtype in INTEGERS and t.numel()})
    args, kwargs = call.build()
    if counts.uses:
        with torch.no_grad(), counts.watching():
            model(*args, **kwargs)
    return counts


def inputs(cases: Cases, name: str) -> list[str]:
    """The inputs that a rule changes. Indices that each draw makes anew need none."""
    first, watched = cases.values.first, _watched(cases)
    keys = [key for key, use in watched.uses.items() if use.kinds and (key in watched.counts) == (name == "lengths")]
    keys = [key for key in keys if not all(torch.equal(change(first[key]), first[key]) for change in RULES[name])]
    return keys if name == "lengths" else [key for key in keys if is_fixed(cases, key)]


def is_fixed(cases: Cases, key: str) -> bool:
    """Whether the problem's own draws leave it as it is."""
    first, others = cases.values.first[key], (cases.reference.draw(number).tensors.get(key) for number in (1, 2, 3))
    return all(other is None or other.shape != first.shape or torch.equal(other, first) for other in others)


def changed(call: Arguments, keys: list[str], change: Change) -> Arguments:
    return with_values(call, {key: change(call.tensors[key]) for key in keys})


# A larger call of the same model, which makes it replace a workspace that a graph may still hold.


def _live_axes(cases: Cases) -> dict[str, Axis]:
    return {f"{LARGER}:{axis.names[0]}": axis for axis in [a for a in cases.sizing.axes if a.live][:MOST_AXES]}


def _larger(cases: Cases, name: str) -> Iterator[tuple[str, Runner]]:
    axis = _live_axes(cases).get(name)
    for label, call in _grown(cases, axis) if axis else _repeated(cases):
        calls = [call if number == Interrupted.EAGER else cases.alike(number) for number in range(CALLS)]
        yield f"an eager call {label}", Interrupted(cases.reference, calls, {})


def _grown(cases: Cases, axis: Axis) -> Iterator[tuple[str, Arguments]]:
    sizing = cases.sizing
    options = [(axis.given * CHEAP_GROWTH, sizing.case_work / 2), *((axis.given * n, sizing.cap) for n in GROWTHS)]
    for size, cap in (*options, (axis.given + axis.step, sizing.cap)):
        if sizing.accepted(axis.at(size), cap):
            call = cases.resized(Case("graph", spelled := spell_sizes(axis.at(size)))).reference.draw(1)
            cases.reference.source.activate()
            yield f"at {spelled.replace(',', ', ')}", call


def _repeated(cases: Cases) -> Iterator[tuple[str, Arguments]]:
    """Where no constant is a size, as in a suite, the batch several times over. Slots to write must stay distinct."""
    call = cases.reference.draw(1)
    tensors = [tensor for tensor in call.tensors.values() if tensor.dim()]
    batch = graphs.batch_of(cases.reference, call) or [t for t in tensors if len(t) == len(tensors[0])]
    writes = cases.reference.stateful or cases.own.runner.effects[0]
    if batch and not (writes and any(tensor.dtype in INTEGERS for tensor in batch)):
        longer = {id(t): torch.cat([t.detach()] * GROWTHS[0]) for t in batch}
        yield "on a larger batch", replace(call, tensors={n: longer.get(id(t), t) for n, t in call.tensors.items()})


# The cases.


def plan(cases: Cases, probe: str) -> Plan:
    """`fixed` are the cases whose integers no draw varies."""
    reference, own = cases.reference, Captured(cases.reference, [cases.reference.draw(0)], {})
    graphs.require_names(reference, [step for _, step in own.captured(0)])
    if reference.stepped:
        reason = f"no step calls {' or '.join(reference.graph.steps)}. Name the methods to capture in kv.Graph(steps=)"
        return Plan(["steps"] if own.captured(0) else [], fixed=[], reason=reason)
    found = {name: keys for name in RULES if (keys := inputs(cases, name))}
    fixed = [name for name, keys in found.items() if any(is_fixed(cases, key) for key in keys)]
    further = {SHORTER: "lengths" in found, "padded": graphs.batches(reference, own.calls[0])}
    return Plan(["draws", *found, *filter(further.get, further), *(_live_axes(cases) or [LARGER])], fixed=fixed)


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
        sizes = graphs.batches(reference, reference.draw(0))
        calls = [graphs.first_rows(reference, cases.alike(at), rows) for at, rows in enumerate(sizes)]
        label = f"batches of {', '.join(map(str, sizes))}, padded to their buckets and replayed from graphs"
        return Replayed(label, cases.vetted(case, [(label, Bucketed(reference, calls, {}))] if calls else []).made)
    if rule.startswith(LARGER):
        other = cases.vetted(case, _larger(cases, rule))
        if rule == case.name:
            return Replayed(f"a graph replayed after {other.label}", other.made)
        calls = other.calls[Interrupted.EAGER - 1 : Interrupted.EAGER + 1]
        return _Control(other.label, Made(case, Runner(reference, calls, {}), cases.grounds))
    other = cases.vetted(case, _other_integers(cases, rule))
    if case.name.startswith(EAGER):
        return _Control(other.label, Made(case, Runner(reference, other.calls[:1], {}), cases.grounds))
    return Replayed(f"a graph replayed with {other.label}", other.made)


def _other_integers(cases: Cases, rule: str) -> Iterator[tuple[str, Runner]]:
    """The third call has the given ones, which are longer than those that were captured; or else the reverse."""
    rule, reverse = "lengths" if rule == SHORTER else rule, rule == SHORTER
    keys, draws = inputs(cases, rule), [cases.alike(number) for number in range(CALLS)]
    for change in RULES[rule] if keys else ():
        calls = [d if (at == 2) != reverse else changed(d, keys, change) for at, d in enumerate(draws)]
        moved = any(not torch.equal(change(draws[0].tensors[key]), draws[0].tensors[key]) for key in keys)
        for count in (CALLS, STATEFUL_CALLS) if moved else ():
            yield f"other values of {cases.values.spell(keys)}", Captured(cases.reference, calls[:count], {})


def _drawn(cases: Cases, case: Case) -> Replayed:
    """Judged as draws are. A stateful reference may have room for fewer calls."""
    calls, second = [cases.alike(number) for number in range(CALLS)], cases.reference.draw(1)
    if calls[1] is not second and second.layout == calls[0].layout:  # other numbers, for a host step to bring in
        calls[-1] = second
    for tried in (calls, calls[:STATEFUL_CALLS]):
        made = Made(case, Captured(cases.reference, tried, {}), cases.grounds)
        with suppress(Exception):
            _ = made.own
            return Replayed("a graph replayed on fresh draws", made)
    raise Unusable("the reference raises")


class _Control(Staged):
    """Our lengths and sizes may break a promise that the reference does not need. No graph is to blame."""

    def judge(self, actual: Outputs, reports: Sequence[Report], rule: Rule) -> Comparison:
        comparison = super().judge(actual, reports, rule)
        if comparison.standing is not Standing.OUTSIDE:
            return comparison
        reason = f"with {self.label}, the candidate differs from the reference without any graph"
        return Comparison(Standing.UNCLEAR, reason=reason)
