"""What surrounds each run of the candidate's code: the backends, the suite's contexts, and the seals."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial

from kernvet.backends import backend
from kernvet.backends.attempts import Attempts, Run
from kernvet.backends.tracer import Tracer
from kernvet.core import aborts
from kernvet.core.case import Emulation
from kernvet.core.stop import Launches
from kernvet.process import blame
from kernvet.process.service import Phases
from kernvet.space.flags import Enter
from kernvet.worker.failures import Cheated
from kernvet.worker.seals import Seals

AS_USUAL = Emulation()


class Watch:
    """Over one loading of the file at `path`. `work_limit` and `target` are for the interpreter."""

    def __init__(self, phases: Phases, path: str = "", work_limit: float = 0.0, target: str | None = None) -> None:
        self.path, self._work_limit, self._target = path and os.path.abspath(path), work_limit, target
        self.contexts: list[Enter] = []
        self.seals: Seals | None = None
        self._on_launch = partial(phases.within, "interpreting")
        self._attempts = Attempts(backend.is_refusal)
        self.launches: backend.Observer = Launches  # of the last run

    @cached_property
    def tracer(self) -> Tracer:
        return Tracer()

    def distrust(self) -> None:
        """From here on, the code that runs may cheat."""
        self.seals = Seals()
        self._attempts.distrust()

    @contextmanager
    def running(self, run: Run = Run.OTHER, emulation: Emulation = AS_USUAL, sealed: bool = True) -> Iterator[None]:
        limit, target = emulation.limit or self._work_limit, emulation.target or self._target
        observing = backend.observe(replace(emulation, limit=limit, target=target), self._on_launch)
        with self._attempts.watched(run):
            with observing as self.launches, ExitStack() as entered:
                for enter in self.contexts:
                    entered.enter_context(enter() or nullcontext())
                yield
            while aborts.Abort.recent:  # what ran after a swallowed stop was a fallback, and not the kernel
                if blame.caught_by_user(stop := aborts.Abort.recent.popleft(), self.path):
                    raise stop
            if sealed:
                self.check_seals()

    def check_seals(self) -> None:
        if evidence := self.seals and self.seals.evidence():
            raise Cheated(evidence)
