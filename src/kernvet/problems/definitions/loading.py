"""A definition at one workload, as the problem file that it stands in for."""

import os
from dataclasses import dataclass
from typing import Any

from kernvet.problems import source
from kernvet.problems.definitions import definition, draws, found
from kernvet.problems.definitions.calling import Convention
from kernvet.problems.definitions.workloads import Workload
from kernvet.problems.files import ProblemFile, execute
from kernvet.problems.listing import listing_of
from kernvet.problems.pair import Problem
from kernvet.results import BadInput


@dataclass(frozen=True)
class DefinitionFile(ProblemFile):
    workload: Workload
    seed: int

    @property
    def names(self) -> dict[str, Any]:
        """Apart from the reference's own, which may well include a `Model` or a `get_inputs`."""
        own, workload = vars(self.module), self.workload
        return {
            "Model": lambda: Convention(workload).reference(own["run"]),
            "get_inputs": lambda: draws.draw(workload, own.get(workload.definition.custom or ""), self.seed),
        }


def workload_of(problem: Problem) -> Workload:
    if (fields := problem.workload) is None:
        first, *others = found.problems_of(problem)
        if others:
            raise BadInput(f"{problem.path} has {len(others) + 1} workloads. Use `kernvet check`, which judges each.")
        fields = first.workload or {}
    return Workload(definition.read(problem.path), fields, problem.overrides)


def load(problem: Problem) -> DefinitionFile:
    workload = workload_of(problem)
    defined, filename = workload.definition, os.path.abspath(problem.path)
    text = listing_of(filename, source.register(filename, defined.reference))
    roots = {"run", defined.custom or "run"}
    file = execute(text.statements({}, {}), problem.path, "kernvet_problem", {}, roots, problem.seed)
    if missing := sorted(name for name in roots if not callable(file.names.get(name))):
        raise BadInput(f"{problem.path}: the reference defines no function {missing[0]}.")
    unread = (f"the constraint `{each}` was not checked, and its axes were not varied" for each in defined.unread)
    notes = (*file.notes, *unread)
    return DefinitionFile(
        file.path, file.module, file.own, notes, workload.sizes, workload.variables, text.named, workload, problem.seed
    )
