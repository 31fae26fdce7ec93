"""What a process needs of its file descriptors before it starts others: the standard three, and enough to spare."""

import errno
import os
import resource
import sys

import psutil

from kernvet.core.result import BadInput

STREAMS = {"stdin": "r", "stdout": "w", "stderr": "w"}  # in the order of their descriptors
OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
NEEDED = 48  # free ones. With fewer, a failure to open a file in a child could be taken for the candidate's
AMPLE = 512  # leaves room for a candidate that opens many itself


def hold_standard_streams() -> None:
    """A closed one becomes the null device. Else its number would go to a socket or a record, and stray output too."""
    for descriptor, (name, mode) in enumerate(STREAMS.items()):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # it takes the lowest free number
            if getattr(sys, name) is None:
                setattr(sys, name, open(descriptor, mode, closefd=False))  # noqa: SIM115


def require_descriptors(more: int = 0) -> None:
    """Raises the soft limit, which children inherit, if it is short. Raises BadInput if the hard one is."""
    hold_standard_streams()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    taken = psutil.Process().num_fds() + more
    if soft < taken + AMPLE:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft := min(hard, taken + 2 * AMPLE), hard))
    if soft < taken + NEEDED:
        raise BadInput(too_few(taken + NEEDED))


def spare() -> int:
    """How many a cache may hold."""
    return max(0, resource.getrlimit(resource.RLIMIT_NOFILE)[0] - AMPLE) // 2


def too_few(needed: int | None = None) -> str:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    least = f", and this run needs {needed}" if needed else ""
    return f"There are too few file descriptors: the limit is {limit}{least}. Raise it with `ulimit -n`."
