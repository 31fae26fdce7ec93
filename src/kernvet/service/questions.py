"""What a client may ask, and the task that it comes to."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from kernvet import probes
from kernvet.api.judge import task_of
from kernvet.batch.executor import Submission
from kernvet.core.options import Options, options_of
from kernvet.core.result import BadInput
from kernvet.problems.pair import Problem

OF_THE_PROBLEM = ("seed", "mode", "workload")
ONLY_LOWERED = ("timeout", "compile_timeout")


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class TaskOptions(_Strict):
    """Each takes the place of the server's own, for one task. None names a file, runs code or loosens a limit."""

    seed: int | None = Field(default=None, ge=0, lt=2**32)
    mode: Literal["eval", "train"] | None = None
    workload: str | None = Field(default=None, description="Its uuid, if the problem has several.")
    timing: bool | None = None
    precision: str | None = None
    atol: float | None = None
    rtol: float | None = None
    target: str | None = None
    probes: list[str] | None = None
    skip: list[str] | None = None
    allow: list[str] | None = None
    require: list[str] | None = None
    require_kernel: bool | None = None
    backward: bool | None = None
    graph: bool | None = None
    deterministic: bool | None = None
    nonfinite: bool | None = None
    first_failure: bool | None = None
    timeout: float | None = Field(default=None, description="Seconds; at most the server's.")
    compile_timeout: float | None = Field(default=None, description="Seconds; at most the server's.")


class Question(_Strict):
    problem: str = Field(description="A path below the server's --problems.")
    candidate: str = Field(description="Source text, or a model's answer with it in a Markdown fence.")
    options: TaskOptions = TaskOptions()


class NoSuchProblem(BadInput):
    pass


@dataclass(frozen=True)
class Catalogue:
    """The problems below the working folder, and how the server was told to judge them."""

    options: Options
    like: Problem
    environment: Mapping[str, str | None]

    def task(self, question: Question) -> Submission:
        """Raises BadInput."""
        asked, folder = question.options, os.getcwd()
        seed = self.like.seed if asked.seed is None else asked.seed
        like = replace(self.like, seed=seed, mode=asked.mode or self.like.mode)
        text = question.candidate.removesuffix("\n") + "\n"  # so that it is never taken for a path
        task = task_of(_problem(question.problem, folder), text, like, asked.workload, self.environment, folder)
        return replace(task, terms=self._terms(asked.model_dump(exclude_none=True, exclude={*OF_THE_PROBLEM})))

    def _terms(self, given: Mapping[str, object]) -> dict[str, object]:
        own = {name: getattr(self.options, name) for name in TaskOptions.model_fields if name not in OF_THE_PROBLEM}
        vetted = options_of({**own, **given}, _as_field, probes.NAMES)
        for name in ONLY_LOWERED:
            if getattr(vetted, name) > own[name]:
                raise BadInput(f"{_as_field(name)} is at most the server's, which is {own[name]:g}.")
        return {name: getattr(vetted, name) for name in given}


def _as_field(option: str, value: str = "") -> str:
    return f"options.{option} {value}".rstrip()


def _problem(name: str, folder: str) -> Path:
    """A file that is elsewhere gets the same answer as none."""
    path = Path(name)
    below = not path.is_absolute() and os.pardir not in path.parts and os.path.isfile(path)
    if not (below and path.resolve().is_relative_to(folder)):
        raise NoSuchProblem(f"There is no problem {name[:200]!r} below the server's folder.")
    return path
