"""One result for a gpu-mode task that was given with none of its tests named: it must hold at each."""

from collections.abc import Callable
from dataclasses import replace

from kernvet.core.result import Code, Result, Unchecked
from kernvet.judge.task import Task
from kernvet.problems.gpu_mode import manifest


def at_each_test(task: Task, check: Callable[[Task], Result]) -> Result:
    """The first with a finding; or else the one that earns least, with all that the others left open."""
    problems, results = manifest.problems_of(task.problem), list[Result]()
    for problem in problems:
        results.append(check(task.on(problem)))
        if results[-1].findings:
            break
    worst = results[-1] if results[-1].findings else min(results, key=_standing)
    unchecked = [each for result in results for each in result.unchecked]
    if left := len(problems) - len(results):
        unchecked.append(Unchecked(Code.ENDED, f"{left} of the task's tests: not run ({worst.workload} failed)"))
    return replace(
        worst,
        id=task.pair.id,
        unchecked=tuple(dict.fromkeys(unchecked)),
        limits=tuple({limit.name: limit for result in (*results, worst) for limit in result.limits}.values()),
        notes=(*worst.notes, f"judged at {len(results)} of the task's tests; the figures are of {worst.workload}"),
        reads=tuple(sorted({read for result in results for read in result.reads})),
        seconds=sum(result.seconds for result in results),
    )


def _standing(result: Result) -> tuple[bool, bool, float]:
    """Only a pass earns over 0. A candidate that had a part in one doubt is not excused by another."""
    return bool(result.reward), result.reward is None, result.reward or 0.0
