"""Readies a new oracle or worker to run users' files."""

import faulthandler
from functools import partial

from kernvet.backends import compilers, cpp, standin
from kernvet.backends.devices import Device, open_device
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


def unopened(device_name: str, error: BaseException) -> str:
    return f"a new process cannot use {device_name}, which may be full or held by another: {blame.summary(error)}"
