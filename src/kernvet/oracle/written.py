"""What a call leaves in its arguments, beside what it returns."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.contracts.declared import within
from kernvet.core.result import Mismatch
from kernvet.oracle.runner import Runner
from kernvet.tensors.transport import same_bytes
from kernvet.tensors.trees import Outputs

NONE = repr(None)
ADVICE = "Wrap it in kv.InOut if the kernel must write it too, and in kv.Scratch if it need not"


def as_returned(runner: Runner, own: Outputs, actual: Outputs) -> Outputs:
    """One side may return the arguments that it wrote, and the other None.

    A candidate's file stands in for its reference, so there that holds only of arguments that are wrapped. Where the
    reference leaves a wrapped one alone and returns a new tensor, the argument is the candidate's place for that.
    """
    reference = runner.reference
    for step, back in enumerate(runner.handed_back):
        root, effects = runner.root(step), runner.effects[step]
        allowed = {name for key, name in effects.items() if _is_users_own(runner) or reference.promise(key).is_judged}
        ours, theirs = within(root, own.kinds), within(root, actual.kinds)
        spare = [name for key, name in _untouched(runner, step, own).items() if reference.promise(key).is_judged]
        new = [path for path in ours if path in own.tensors and path not in back]
        back = back | (dict(zip(new, spare, strict=True)) if len(new) == len(spare) else {})
        if theirs == {root: NONE} != ours and all(back.get(path) in allowed & actual.tensors.keys() for path in ours):
            kinds = {name: kind for name, kind in actual.kinds.items() if name != root}
            tensors = {path: actual.tensors[back[path]] for path in ours}
            actual = Outputs(actual.tensors | tensors, kinds | {path: actual.kinds[back[path]] for path in ours})
        elif ours == {root: NONE} != theirs and all(_is_among(actual, path, allowed) for path in theirs):
            kinds = {name: kind for name, kind in actual.kinds.items() if name not in theirs}
            actual = Outputs(actual.tensors, kinds | ours)
        places = [name for name in spare if any(_is_among(actual, path, [name]) for path in new)]
        actual |= Outputs({name: own.tensors[name] for name in places}, {})
    return actual


def _untouched(runner: Runner, step: int, outputs: Outputs) -> dict[str, str]:
    """Those of a call's effects that still hold what they were given, and that the reference does not return."""
    given, back, after = runner.calls[step].tensors, runner.handed_back[step].values(), outputs.tensors
    return {
        key: name
        for key, name in runner.effects[step].items()
        if name in after and name not in back and same_bytes(given[key], after[name])
    }


def _is_users_own(runner: Runner) -> bool:
    return runner.reference.problem.call or runner.reference.problem.suite is not None


def _is_among(actual: Outputs, path: str, names: Collection[str]) -> bool:
    held = actual.tensors
    return path in held and any(name in held and same_bytes(held[path], held[name]) for name in names)


def settled(runner: Runner, contracted: Collection[str], actual: Outputs) -> Iterator[str]:
    """The written arguments that need no judging: they hold what was returned, which has a contract."""
    for back in runner.handed_back:
        yield from (name for path, name in back.items() if path in contracted and _is_among(actual, path, [name]))


def left_alone(runner: Runner, own: Outputs, actual: Outputs, failed: Comparison) -> Comparison:
    """A reference may write an argument only to save memory, as `q *= scale` does. No run can tell that from a duty."""
    untouched = {
        name
        for step in range(len(runner.calls))
        for key, name in _untouched(runner, step, actual).items()
        if not runner.reference.promise(key).writing
    }
    if not any(name.startswith("output") for name in own.tensors) or not untouched:
        return failed
    if runner.reference.problem.call and {found.output for found in failed.mismatches} <= untouched:
        told = f"the reference writes its {failed.mismatches[0].output}, and the kernel leaves that alone"
        return Comparison(Standing.UNCLEAR, reason=f"{told}. {ADVICE}")
    return replace(failed, mismatches=_advised(failed.mismatches, untouched))


def _advised(mismatches: Sequence[Mismatch], untouched: Collection[str]) -> tuple[Mismatch, ...]:
    told = "; the reference writes it, and the candidate leaves it alone. kv.Scratch allows that"
    return tuple(replace(m, message=m.message + told) if m.output in untouched else m for m in mismatches)
