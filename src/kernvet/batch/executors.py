"""Chooses the executor."""

from kernvet.batch import cluster
from kernvet.batch.executor import Executor
from kernvet.batch.local import local
from kernvet.core.options import Options

MOST_JOBS = 4096  # each has a thread here


def require_usable(options: Options, ray: str | None) -> None:
    """Raises BadInput for what can be told without starting anything."""
    if ray is not None:
        cluster.require_usable(options, ray)


def executor(options: Options, jobs: int | None, ray: str | None, tasks: int | None = None) -> Executor:
    """Raises BadInput."""
    return local(options, jobs, tasks) if ray is None else cluster.attached(options, ray, jobs, tasks)
