"""A process that imports torch and Triton and opens the device, for `kernvet doctor`. Any of that may fail or hang."""

import importlib
import importlib.util
import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial

from kernvet.core.result import BadInput
from kernvet.process import blame


@dataclass(frozen=True)
class Facts:
    """Of one step: a package, or the device."""

    error: str | None = None
    version: str | None = None  # of a package that is installed
    build: str | None = None  # "CUDA" or "ROCm", if torch was built for one
    absent: bool = False  # torch finds no such device
    name: str = ""
    label: str = ""
    count: int = 0
    tested: bool = False


def _package(name: str) -> Facts:
    if importlib.util.find_spec(name) is None:
        return Facts()
    return Facts(version=str(importlib.import_module(name).__version__))


def _device(asked: str) -> Facts:
    torch, devices = map(importlib.import_module, ("torch", "kernvet.backends.devices"))  # the judge imports this file
    build = "ROCm" if torch.version.hip else "CUDA" if torch.version.cuda else None
    try:
        device = devices.open_device(devices.choose(asked))
    except BadInput as error:
        return Facts(str(error), build=build, absent=True)
    count = getattr(torch, device.kind).device_count()
    return Facts(build=build, name=device.name, label=device.label(), count=count, tested=device.tested)


def main(path: str, asked: str) -> None:
    """Each step's line is written as it ends, so the first that has none is the one that hung or died."""
    steps: dict[str, Callable[[], Facts]] = {
        "torch": partial(_package, "torch"),
        "device": partial(_device, asked),
        "triton": partial(_package, "triton"),
    }
    with open(path, "w", buffering=1) as file:
        for name, step in steps.items():
            try:
                facts = step()
            except Exception as error:
                facts = Facts(blame.summary(error))
            file.write(json.dumps([name, asdict(facts)]) + "\n")
    os._exit(0)  # a broken driver may also hang the interpreter's shutdown
