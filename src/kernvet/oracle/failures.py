"""Whose fault it is when the oracle raises: the problem's, or ours."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from kernvet.backends import errors
from kernvet.contracts.declared.terms import Misfit
from kernvet.core import aborts
from kernvet.core.result import BadInput
from kernvet.oracle.expected import Unfit
from kernvet.oracle.staged import Unusable
from kernvet.problems.pair import Problem
from kernvet.process import blame
from kernvet.process.channel import Garbled, Message


class Broken(Exception):
    """The problem's own code raised the cause of this, with nothing of ours in its way."""


@contextmanager
def as_written() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise Broken from error


def describe(raised: BaseException, problem: Problem) -> Message:
    error = raised.__cause__ or raised if isinstance(raised, Broken) else raised
    if isinstance(error, BadInput):
        return {"kind": "broken", "message": str(error)}
    if isinstance(error, Unusable | Unfit | Misfit):
        return {"kind": "unable", "message": str(error)}
    if isinstance(error, Garbled):
        return {"kind": "unable", "message": "the worker's report cannot be read"}
    if reason := str(error) if isinstance(error, aborts.NotEmulated) else errors.lacks(error):
        return {"kind": "unable", "message": f"the reference cannot run here: {reason}"}
    summary = blame.summary(error, os.path.abspath(problem.path))
    if isinstance(raised, Broken):
        return {"kind": "broken", "message": f"{problem.subject} is broken: {summary}"}
    return {"kind": "unable", "message": f"kernvet cannot follow the reference: {summary}"}
