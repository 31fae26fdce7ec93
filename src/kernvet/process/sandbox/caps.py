"""How many processes, and how much memory and disk, all of one worker may hold."""

import contextlib
import itertools
import os
from pathlib import Path

import psutil

from kernvet.process import tree
from kernvet.process.server import Breach

# ninja starts a compiler for each core, and each of those is a chain of processes.
MOST_PROCESSES = 64 + 4 * (os.cpu_count() or 1)
WEIGHED = ("Pss_Anon:", "Pss_Shmem:")  # not the pages of libraries, which all workers share
SCRATCH_BYTES = 2**31  # a C++ extension's build takes some tens of megabytes
SCRATCH_FILES = 2**16


def members(first: psutil.Process, worker: psutil.Process) -> list[psutil.Process]:
    """What a worker has disowned has become a child of the first process."""
    return tree.tree(worker) + (tree.tree(first)[1:] if first != worker else [])


def breach(family: list[psutil.Process], memory_limit: int) -> Breach | None:
    if len(family) > MOST_PROCESSES and sum(not tree.has_ended(member) for member in family) > MOST_PROCESSES:
        return Breach.PROCESSES
    if sum(map(_resident, family)) > memory_limit and sum(map(_share, family)) > memory_limit:
        return Breach.MEMORY
    return None


def bytes_below(folder: str) -> int:
    """No link is followed. Too many files, or a part that cannot be read, count as too many bytes."""
    left, held, count = [folder], 0, 0
    try:
        while left and count <= SCRATCH_FILES:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(left.pop()) as entries:
                for entry in itertools.islice(entries, SCRATCH_FILES + 1):
                    held, count = held + entry.stat(follow_symlinks=False).st_blocks * 512, count + 1
                    left += [entry.path] if entry.is_dir(follow_symlinks=False) else []
    except OSError:
        count = SCRATCH_FILES + 1
    return held + (SCRATCH_BYTES + 1) * (count > SCRATCH_FILES)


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
    return tree.private_bytes(process)
