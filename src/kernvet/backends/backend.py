"""One Backend a kernel language, and how a process is readied to run users' files with them."""

import faulthandler
import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Protocol

from kernvet.backends import compilers, cpp, cuda, errors, foreign, helion, origins, standin, triton
from kernvet.backends.compilers import Phase
from kernvet.backends.devices import Device, choose, open_device
from kernvet.backends.meter import metered
from kernvet.core.case import Emulation
from kernvet.core.stop import Launches
from kernvet.process import blame
from kernvet.process.child import WAITING
from kernvet.process.service import Phases

Observer = Callable[[], Launches]  # what has been seen so far


class Backend(Protocol):
    """A module with these functions. It reports each launch or build to `attempts`, and imports its language late."""

    def install(self, target: str, waiting: Phase) -> None:
        """Make the language's kernels run on that kind of device. `waiting` is for another process's build."""

    def observe(self, emulation: Emulation) -> AbstractContextManager[object]:
        """Surrounds one run of the user's code. What it sees there, it tells `meter.current()`."""

    def classify(self, error: BaseException) -> bool | None:
        """Whether the exception is a refusal. None if it is not this language's."""


BACKENDS: tuple[Backend, ...] = (triton, helion, cuda, cpp, foreign)


def preload(asked: str, modules: list[str]) -> str:
    """Choose the device, and do in a fork server what each of its children would. Nothing here runs a parallel op."""
    triton.preload(device := choose(asked))
    for module in modules:
        importlib.import_module(module)
    if device == "cpu":  # here both roles need the same stand-in, which takes longer to install than a fork
        standin.install(device)
    return device


def prepare(device_name: str, phases: Phases, *, for_reference: bool = False) -> Device:
    """In a new oracle or worker."""
    faulthandler.enable(all_threads=False)  # a segfault's log then names the user's line
    device = open_device(device_name)
    target = (device.reference_device if for_reference else device.name).partition(":")[0]
    compiling = partial(phases.within, "compiling")
    install(target, compiling if for_reference else partial(phases.within, WAITING), compiling)
    return device


def install(target: str, waiting: Phase, compiling: Phase) -> None:
    standin.install(target)
    for backend in BACKENDS:
        backend.install(target, waiting)
    compilers.install(compiling)


def unopened(device_name: str, error: BaseException) -> str:
    return f"a new process cannot use {device_name}, which may be full or held by another: {blame.summary(error)}"


@contextmanager
def observe(emulation: Emulation, interpreting: Phase) -> Iterator[Observer]:
    """`interpreting` is for each launch that is emulated."""
    with metered(on_launch=interpreting, **vars(emulation)) as seen, ExitStack() as entered:
        for backend in BACKENDS:
            entered.enter_context(backend.observe(emulation))
        yield seen.summary


def is_refusal(error: BaseException) -> bool:
    """Whether it says "I do not handle this". An exception that passes on another means what that one does."""
    links = list(origins.chain(error))
    answers = (backend.classify(link) for link in links for backend in BACKENDS)
    known = next((answer for answer in answers if answer is not None), None)
    return errors.is_refusal(links[-1]) if known is None else known
