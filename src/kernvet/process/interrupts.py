"""Makes SIGTERM end a process as Ctrl-C does, and sees that neither is lost. A single task can be abandoned too."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

AGAIN_SECONDS = 0.05  # sent at once, it would be raised inside the hook, and dropped again


abandoned = threading.Event()  # nobody waits for this process's task any more


class Abandoned(BaseException):
    """Raised only where a session can go on with another task."""


def heed() -> None:
    if abandoned.is_set():
        raise Abandoned


def _interrupt(*signalled: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second must not cut the cleaning short
    raise KeyboardInterrupt


def terminate() -> None:
    """From any thread."""
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


@contextmanager
def interruptible() -> Iterator[None]:
    """Python drops what is raised inside a finalizer, and a judge frees a blob in every verb."""

    def dropped(unraisable: "sys.UnraisableHookArgs") -> None:
        if unraisable.exc_type is not KeyboardInterrupt:
            return earlier(unraisable)
        signal.signal(signal.SIGTERM, _interrupt)
        again = threading.Timer(AGAIN_SECONDS, terminate)
        again.daemon = True
        return again.start()

    signal.signal(signal.SIGTERM, _interrupt)
    earlier, sys.unraisablehook = sys.unraisablehook, dropped
    try:
        yield
    finally:
        sys.unraisablehook = earlier
