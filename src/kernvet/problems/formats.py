"""Which source a problem has."""

from collections.abc import Mapping

from kernvet.problems.definitions.source import DefinitionSource
from kernvet.problems.files import FileSource
from kernvet.problems.gpu_mode.manifest import is_manifest
from kernvet.problems.gpu_mode.source import TaskSource
from kernvet.problems.pair import Problem
from kernvet.problems.source import Source
from kernvet.problems.suites.source import SuiteSource
from kernvet.problems.text import is_json
from kernvet.tensors import state


def open_source(problem: Problem) -> Source:
    """Any problem but a call, which only its own process can open, with `Call.open`."""
    source = _format(problem)(problem)
    if problem.math_sdpa:  # afterwards, so that it overrules the file
        state.math_attention()
    return source


def reducible(problem: Problem) -> Mapping[str, int | str]:
    """The constants that may be cut to fit the machine."""
    return {} if problem.call else _format(problem).reducible(problem)


def _format(problem: Problem) -> type[Source]:
    if problem.suite is not None:
        return SuiteSource
    if is_manifest(problem.path):
        return TaskSource
    return DefinitionSource if is_json(problem.path) else FileSource
