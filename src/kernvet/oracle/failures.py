"""Whose fault it is when the oracle raises: the problem's, or ours."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from torch import OutOfMemoryError

from kernvet.backends import errors
from kernvet.contracts.declared import Misfit
from kernvet.core import aborts
from kernvet.core.codec import Garbled
from kernvet.core.result import BadInput, Code
from kernvet.core.stop import Cause
from kernvet.oracle.expected import Unfit
from kernvet.oracle.requests import Blame, Failure
from kernvet.oracle.staged import Unaffordable, Unusable
from kernvet.problems.pair import Problem
from kernvet.process import blame


class Broken(Exception):
    """The problem's own code raised the cause of this, with nothing of ours in its way."""


@contextmanager
def as_written() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise Broken from error


def describe(raised: BaseException, problem: Problem, spent: bool) -> Failure:
    """A new process also frees a device that is full, and finds how much of it is left."""
    full = isinstance(raised.__cause__ or raised, OutOfMemoryError)
    return replace(_failure(raised, problem), spent=spent or full)


def _failure(raised: BaseException, problem: Problem) -> Failure:
    error = raised.__cause__ or raised if isinstance(raised, Broken) else raised
    if isinstance(error, BadInput):
        return Failure(Blame.USAGE, str(error))
    if isinstance(error, Unaffordable):
        return Failure(Blame.NOBODY, str(error), Code.TOO_LARGE)
    if isinstance(error, Unusable | Unfit | Misfit):
        return Failure(Blame.NOBODY, str(error))
    if isinstance(error, Garbled):
        return Failure(Blame.WORKER, "a report that does not describe its outputs")
    if reason := str(error) if isinstance(error, aborts.NotEmulated) else errors.lacks(error):
        code = Code.TOO_LARGE if Cause.MEMORY in errors.causes(error) else Code.MACHINE
        return Failure(Blame.NOBODY, f"the reference cannot run here: {reason}", code)
    summary = blame.summary(error, os.path.abspath(problem.path))
    if isinstance(raised, Broken):
        return Failure(Blame.PROBLEM, summary, exception=type(error).__name__)
    return Failure(Blame.NOBODY, f"kernvet cannot follow the reference: {summary}")
