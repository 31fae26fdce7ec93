"""Builds the candidate's model, with the init arguments that are meant for it."""

from dataclasses import replace

from torch import Tensor

from kernvet.problems.calls.call import CallFile
from kernvet.problems.construction import Built
from kernvet.problems.files import File, ProblemFile, load_candidate, load_problem
from kernvet.problems.pair import Problem
from kernvet.problems.state import digest
from kernvet.problems.suitefiles.drawn import DrawnFile
from kernvet.runtime.trees import leaves
from kernvet.worker.variables import could_launch


class Builder:
    """auto_bench gives a candidate its own init arguments, and KernelBench the problem's. Both are offered."""

    def __init__(self, problem: Problem, loaded: ProblemFile, path: str) -> None:
        self.seed = problem.seed
        self.candidate = (
            loaded.candidate if isinstance(loaded, CallFile | DrawnFile) else load_candidate(path, problem, loaded)
        )
        self.names = [*vars(self.candidate.module).values(), *(vars(loaded.module).values() if problem.suite else ())]
        self.sources: list[File] = [loaded]
        if "get_init_inputs" in self.candidate.own:
            own = self._spelled(self.candidate)
            as_given = load_problem(replace(problem, overrides={})) if problem.overrides else None
            loaded.activate()
            if own not in [self._spelled(file) for file in (loaded, as_given) if file]:
                self.sources.insert(0, self.candidate)

    @property
    def has_kernels(self) -> bool:
        """Whether the file holds or imports anything that could launch one, at some size."""
        return could_launch(self.names)

    def _spelled(self, file: File) -> list[tuple[str, str]]:
        found = leaves(file.arguments("get_init_inputs", self.seed), "")
        return [(path, digest(leaf) if isinstance(leaf, Tensor) else repr(leaf)) for path, leaf in found]

    def build(self, source: int) -> Built:
        return Built(self.sources[source].constructor(self.candidate.names["ModelNew"], self.seed))
