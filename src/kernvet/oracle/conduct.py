"""What a candidate did to memory, beside what the reference does."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from kernvet.oracle.runner import Runner
from kernvet.results import BREACHED, Mismatch
from kernvet.runtime.aliases import Kept, aliases
from kernvet.runtime.channel import Message
from kernvet.runtime.trees import Arguments


class Conduct:
    def __init__(self, runner: Runner, before: list[Arguments]) -> None:
        self.runner, self.before = runner, before

    def faults(self, reports: Sequence[Message], scope: str | None) -> list[Mismatch]:
        found = [fault for step, report in enumerate(reports) if scope for fault in self._of_inputs(step, report)]
        if scope == "all" and any(report["aliases"] or report["clobbered"] for report in reports):
            found += [fault for report in reports for fault in self._of_outputs(report)]
        return list(dict.fromkeys(found))

    def _spell(self, key: str) -> str:
        names = self.runner.reference.input_names
        return f"input {names[key]}" if key in names else key

    def _of_inputs(self, step: int, report: Message) -> Iterator[Mismatch]:
        for key in report["changed"]:
            if key not in self.runner.effects[step]:
                yield Mismatch(self._spell(key), "was overwritten; the reference leaves it alone")
        for key in report["beside"]:
            yield Mismatch(self._spell(key), f"is part of a larger tensor, whose other elements {BREACHED}")
        yield from (Mismatch(self._spell(key), message) for key, message in report["breached"])

    def _of_outputs(self, report: Message) -> Iterator[Mismatch]:
        shared, changed = self._references
        for path, key in report["aliases"].items():
            if path not in shared:
                yield Mismatch(path, f"shares its memory with {self._spell(key)}; the reference's has its own")
        for path in report["clobbered"]:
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
