"""Readies a new oracle or worker to run users' files."""

import faulthandler
from functools import partial

from kernvet.backends import compilers, cpp, errors, origins, standin
from kernvet.backends.devices import Device, open_device
from kernvet.backends.triton import errors as tritons
from kernvet.process import blame
from kernvet.process.child import WAITING
from kernvet.process.service import Phases


def prepare(device_name: str, phases: Phases, *, for_reference: bool = False) -> Device:
    faulthandler.enable(all_threads=False)  # a segfault's log then names the user's line
    device = open_device(device_name)
    target = (device.reference_device if for_reference else device.name).partition(":")[0]
    standin.install(target)
    cpp.install(target, partial(phases.within, "compiling" if for_reference else WAITING))
    compilers.install(partial(phases.within, "compiling"))
    return device


def is_refusal(error: BaseException) -> bool:
    """Whether it says "I do not handle this". An exception that passes on another means what that one does."""
    for link in origins.chain(error):
        if (known := tritons.is_refusal(link)) is not None:
            return known
        if origins.origin(link).function == "_run_ninja_build":
            return cpp.STATIC_ASSERTION.search(errors.words(link)) is not None
    return errors.is_refusal(link)


def unopened(device_name: str, error: BaseException) -> str:
    return f"a new process cannot use {device_name}, which may be full or held by another: {blame.summary(error)}"
