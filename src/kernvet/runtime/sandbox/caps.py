"""How many processes, and how much memory, all of one cell may hold."""

import contextlib
import os
from pathlib import Path

import psutil

from kernvet.runtime import reaping
from kernvet.runtime.children import Bloated

# ninja starts a compiler for each core, and each of those is a chain of processes.
MOST_PROCESSES = 64 + 4 * (os.cpu_count() or 1)
WEIGHED = ("Pss_Anon:", "Pss_Shmem:")  # not the pages of libraries, which all workers share


def members(first: psutil.Process, worker: psutil.Process) -> list[psutil.Process]:
    """What a worker has disowned has become a child of the first process."""
    return reaping.tree(worker) + reaping.tree(first)[1:]


def breach(family: list[psutil.Process], memory_limit: int) -> str | None:
    if len(family) > MOST_PROCESSES and sum(not reaping.has_ended(member) for member in family) > MOST_PROCESSES:
        return f"had more than {MOST_PROCESSES} processes and was stopped"
    if sum(map(_resident, family)) > memory_limit and sum(map(_share, family)) > memory_limit:
        return str(Bloated(memory_limit))
    return None


def _resident(process: psutil.Process) -> int:
    """Quick, and never too little."""
    try:
        return int(process.memory_info().rss)
    except psutil.Error:
        return 0


def _share(process: psutil.Process) -> int:
    """A page that several hold, as after a fork, counts once among them."""
    with contextlib.suppress(OSError):
        rows = [line.split() for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()]
        if found := [int(row[1]) * 1024 for row in rows if row[0] in WEIGHED]:
            return sum(found)
    return reaping.private_bytes(process)
