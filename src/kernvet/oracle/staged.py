"""A case as the worker is given it, and the judgement of all that its calls did."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import torch

from kernvet.contracts.close import dtype_name, kind
from kernvet.contracts.comparison import Comparison, Standing
from kernvet.core.protocol import Conduct, Form, Invocation, Report
from kernvet.core.result import Mismatch
from kernvet.oracle.expected import Made
from kernvet.oracle.requests import Rule
from kernvet.oracle.runner import Runner
from kernvet.tensors import transport
from kernvet.tensors.trees import Arguments, Kept, Outputs, aliases

REMEMBERED = 8  # comparisons for each set of answers: replays and other layouts mostly return the same bits

_comparisons: WeakKeyDictionary[Made, dict[str, Comparison]] = WeakKeyDictionary()


# What a candidate did to memory, beside what the reference does.


class Manners:
    def __init__(self, runner: Runner, before: list[Arguments]) -> None:
        self.runner, self.before = runner, before

    def faults(self, reports: Sequence[Conduct], scope: str | None) -> list[Mismatch]:
        found = [fault for step, report in enumerate(reports) if scope for fault in self._of_inputs(step, report)]
        if scope == "all" and any(report.aliases or report.clobbered for report in reports):
            found += [fault for report in reports for fault in self._of_outputs(report)]
        return list(dict.fromkeys(found))

    def _spell(self, key: str) -> str:
        names = self.runner.reference.input_names
        return f"input {names[key]}" if key in names else key

    def _of_inputs(self, step: int, report: Conduct) -> Iterator[Mismatch]:
        for key in report.changed:
            if key not in self.runner.effects[step]:
                yield Mismatch(self._spell(key), "was overwritten; the reference leaves it alone")
        for key in report.spoiled:
            if key not in self.runner.spoiled:
                yield Mismatch(self._spell(key), "was overwritten by the backward, and the caller may still need it")
        for key in report.beside:
            yield Mismatch(self._spell(key), "is part of a larger tensor, whose other elements were overwritten")
        yield from (Mismatch(self._spell(key), message) for key, message in report.breached)

    def _of_outputs(self, report: Conduct) -> Iterator[Mismatch]:
        shared, changed = self._references
        for path, key in report.aliases.items():
            if path not in shared and not self.runner.reference.promise(key).writing:
                yield Mismatch(path, f"shares its memory with {self._spell(key)}; the reference's has its own")
        for path in report.clobbered:
            if path not in changed:
                yield Mismatch(path, "was changed by the next call, while the caller still held it")

    @cached_property
    def _references(self) -> tuple[set[str], set[str]]:
        """The reference's outputs that share an input's memory, and those that a later call changes."""
        runner, kept, shared = self.runner, Kept(), set[str]()
        for step, model, inputs in runner.steps([*self.before, *runner.calls]):
            returned = inputs.call(model)
            shared |= set(aliases(returned, runner.root(step), inputs.tensors))
            kept.add(returned, runner.root(step))
        return shared, set(kept.changed())


class Unusable(Exception):
    """The reference is not at ease on this case, so it can prove nothing."""


class Unaffordable(Unusable):
    """It takes more time or memory than there is here."""


@dataclass
class Staged:
    label: str
    made: Made
    instead: list[Arguments] | None = None  # calls in another form that have the same answers
    before: list[Arguments] = field(default_factory=list)  # calls that come first, and are not judged
    form: Form | None = None  # of the candidate's model, if not the usual
    autocast: torch.dtype | None = None
    twice: bool = False  # the gradients are those of a second backward
    serial: int = field(default_factory=lambda: secrets.randbits(63), init=False)  # no other making has the same

    @property
    def runner(self) -> Runner:
        return self.made.runner

    @property
    def calls(self) -> list[Arguments]:
        return self.instead or self.runner.calls

    @cached_property
    def manners(self) -> Manners:
        return Manners(self.runner, self.before)

    def invocation(self, step: int) -> Invocation:
        usual = self.runner.invocation(step, self.calls[step])
        gradients = usual.gradients and replace(usual.gradients, twice=self.twice)
        return replace(usual, gradients=gradients, autocast=dtype_name(self.autocast) if self.autocast else None)

    def under_autocast(self) -> Outputs:
        """The reference's own."""
        return self.runner.outputs(torch.autocast(torch.device(self.runner.reference.device).type, self.autocast))

    def _as_autocast(self, actual: Outputs, rule: Rule) -> Comparison:
        """A kernel may heed autocast or ignore it, so its floats may have any dtype, and bfloat16's error."""

        def compared(outputs: Outputs, precision: str | None) -> Comparison:
            own = self.made.own.tensors
            floats = (
                n
                for n, t in outputs.tensors.items()
                if n in own and t.is_floating_point() and own[n].is_floating_point()
            )
            cast = {name: outputs.tensors[name].to(own[name].dtype) for name in floats}
            outputs |= Outputs(cast, {name: kind(tensor) for name, tensor in cast.items()})
            return self._by_value(outputs, replace(rule, precision=precision, diagnose=False))

        for precision in (rule.precision, "bf16"):
            if (comparison := compared(actual, precision)).standing is not Standing.OUTSIDE:
                return comparison
        if compared(self.under_autocast(), "bf16").standing is Standing.INSIDE:
            return comparison
        return Comparison(Standing.UNCLEAR, reason="under autocast, the reference itself loses accuracy")

    def judge(self, actual: Outputs, reports: Sequence[Report], rule: Rule) -> Comparison:
        comparison = self._as_autocast(actual, rule) if self.autocast else self._by_value(actual, rule)
        if comparison.standing is Standing.OUTSIDE:
            return replace(comparison, mismatches=self.runner.explained(comparison.mismatches))
        if lacking := self.runner.lacking(actual.kinds):
            return replace(comparison, standing=Standing.OUTSIDE, mismatches=self.runner.explained(lacking))
        conducts = [report.conduct for report in reports]
        if found := tuple(self.manners.faults(conducts, rule.conduct)):
            overran = any(conduct.beside or conduct.breached for conduct in conducts)
            return replace(comparison, standing=Standing.OUTSIDE, mismatches=found, probe="memory", overran=overran)
        if void := self.runner.void(actual.kinds):
            return Comparison(Standing.UNCLEAR, reason=void)
        return replace(comparison, gaps=tuple(self.runner.gaps(actual.kinds)))

    def _by_value(self, actual: Outputs, rule: Rule) -> Comparison:
        bits = transport.digest(actual.tensors)
        known, key = (
            _comparisons.setdefault(self.made, {}),
            repr((actual.kinds, bits, rule.precision, rule.tolerances, rule.diagnose)),
        )
        if key not in known:
            if len(known) >= REMEMBERED:
                del known[next(iter(known))]
            comparison = self.made.judge(actual, rule.precision, rule.tolerances, rule.diagnose)
            known[key] = replace(comparison, digest=bits, allclose=self.made.allclose(actual))
        return known[key]
