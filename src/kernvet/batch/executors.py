"""Chooses the executor."""

from kernvet.batch import cluster
from kernvet.batch.executor import Executor
from kernvet.batch.local import local
from kernvet.judge.settings import Settings

MOST_JOBS = 4096  # each has a thread here


def require_usable(settings: Settings, ray: str | None) -> None:
    """Raises BadInput for what can be told without starting anything."""
    if ray is not None:
        cluster.require_usable(settings, ray)


def executor(settings: Settings, jobs: int | None, ray: str | None, tasks: int | None = None) -> Executor:
    """Raises BadInput."""
    return local(settings, jobs, tasks) if ray is None else cluster.attached(settings, ray, jobs, tasks)
