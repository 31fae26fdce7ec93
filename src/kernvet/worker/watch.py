"""What surrounds each run of the candidate's code: the interpreter's meter, the suite's contexts, and the seals."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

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
TOLD = ("work", "configs", "tunes", "chosen", "compiled", "unchecked", "raced", "float_atomics")


class Watch:
    """Over one loading of the file at `path`. `work_limit` and `target` are for the interpreter."""

    def __init__(self, phases: Phases, path: str = "", work_limit: float = 0.0, target: str | None = None) -> None:
        self.path, self._work_limit, self._target = path and os.path.abspath(path), work_limit, target
        self.contexts: list[Enter] = []
        self.seals: Seals | None = None
        self._on_launch = partial(phases.within, "interpreting")
        self._meter: Any = None

    @cached_property
    def tracer(self) -> Tracer:
        return Tracer(self.path)

    @contextmanager
    def running(self, emulation: Emulation = AS_USUAL, sealed: bool = True) -> Iterator[None]:
        interpreter = sys.modules.get("kernvet.backends.triton")  # the server has installed it, or there is a GPU
        options = vars(emulation) | {"target": emulation.target or self._target}
        limit = options.pop("limit") or self._work_limit
        metered = interpreter.metered(limit, self._on_launch, **options) if interpreter else nullcontext()
        with metered as self._meter, ExitStack() as entered:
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

    def launches(self) -> Launches:
        """What the interpreter saw of the last run."""
        if (meter := self._meter) is None:
            return Launches()
        programs = sorted({math.prod(grid) for _, grid in meter.launches})
        return Launches(programs, **{name: getattr(meter, name) for name in TOLD})
