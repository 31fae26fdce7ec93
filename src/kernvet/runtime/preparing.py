"""Readies a new oracle or worker to run users' files."""

import faulthandler
from functools import partial

from kernvet.runtime import blame, compiling, extensions, standin
from kernvet.runtime.children import WAITING
from kernvet.runtime.devices import Device, open_device
from kernvet.runtime.serving import Phases


def prepare(device_name: str, phases: Phases, *, for_reference: bool = False) -> Device:
    faulthandler.enable(all_threads=False)  # a segfault's log then names the user's line
    device = open_device(device_name)
    target = (device.reference_device if for_reference else device.name).partition(":")[0]
    standin.install(target)
    extensions.install(target, partial(phases.within, "compiling" if for_reference else WAITING))
    compiling.install(partial(phases.within, "compiling"))
    return device


def unopened(device_name: str, error: BaseException) -> str:
    return f"a new process cannot use {device_name}, which may be full or held by another: {blame.summary(error)}"
