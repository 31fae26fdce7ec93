"""A case with only some of its steps."""

from dataclasses import replace

from kernvet.oracle.backward import Backward
from kernvet.oracle.cases import Cases
from kernvet.oracle.sequences import only, steps_of
from kernvet.oracle.staged import Staged
from kernvet.problems import steps
from kernvet.results import BadInput


def sequence(staged: Staged) -> list[tuple[int, str]]:
    """The number and method of each step; none if the case is no sequence that can be shortened."""
    if not staged.runner.reference.stepped or isinstance(staged.runner, Backward):
        return []
    return [(number, step.method) for number, step in steps_of(staged.calls[0])]


def shortened(cases: Cases, whole: Staged, spelled: str) -> Staged:
    """Raises Unusable unless the reference accepts the shorter sequence."""
    chosen, runner = steps.read(spelled), whole.runner
    if not chosen or not set(chosen) <= set(sequence(whole)):
        has = steps.spell(sequence(whole)) or "none"
        raise BadInput(f"--case {whole.made.case.id} has no steps {spelled}. It has: {has}.")
    numbers = [number for number, _ in chosen]
    shorter = type(runner)(runner.reference, [only(runner.calls[0], numbers)], runner.weights)
    made = cases.vetted(whole.made.case, [(whole.label, shorter)], finite=whole.made.case.probe != "nonfinite").made
    return replace(whole, made=made, instead=whole.instead and [only(whole.instead[0], numbers)])
