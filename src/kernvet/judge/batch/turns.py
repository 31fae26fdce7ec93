"""Lets the jobs on one device work side by side, and one that times have it alone.

The locks are the machine's, so that other runs take their turns too, and the kernel frees those of a job that dies.
"""

import fcntl
import os
import platform
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kernvet.runtime.channel import Blob


def can_lock(folder: str) -> bool:
    """Some network file systems cannot."""
    try:
        with Turns(folder, "trial").sharing():
            return True
    except OSError:
        return False


class Turns:
    def __init__(self, folder: str, device: str) -> None:
        stem = os.path.join(folder, re.sub(r"[^\w.-]", "-", f"{platform.node()}-{device}"))
        # Whoever waits for `_use` holds `_door`, so that no stream of newcomers keeps a timing waiting.
        self._use, self._door = (Blob(os.open(stem + end, os.O_RDWR | os.O_CREAT, 0o666)) for end in ("", ".door"))
        self._held = fcntl.LOCK_UN
        self.waited = 0.0  # seconds, in all

    @contextmanager
    def sharing(self) -> Iterator[None]:
        try:
            self._take(fcntl.LOCK_SH)
            yield
        finally:
            self._release()

    def give_way(self) -> None:
        """For between two cases, when nothing of this job's runs."""
        if self._held == fcntl.LOCK_SH:
            self._take(fcntl.LOCK_SH)

    @contextmanager
    def alone(self) -> Iterator[None]:
        self._take(fcntl.LOCK_EX)
        try:
            yield
        except Exception:  # not an interrupt, which must not wait for a turn
            self._take(fcntl.LOCK_SH)
            raise
        self._take(fcntl.LOCK_SH)

    def _take(self, kind: int) -> None:
        self._release()
        began = time.monotonic()
        fcntl.flock(self._door.descriptor, fcntl.LOCK_EX)
        try:
            fcntl.flock(self._use.descriptor, kind)
        finally:
            fcntl.flock(self._door.descriptor, fcntl.LOCK_UN)
        self._held, self.waited = kind, self.waited + time.monotonic() - began

    def _release(self) -> None:
        fcntl.flock(self._use.descriptor, fcntl.LOCK_UN)
        self._held = fcntl.LOCK_UN
