"""A process that imports torch and Triton and opens the device, for `kernvet doctor`. Any of that may fail or hang."""

import importlib
import importlib.util
import json
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from kernvet.core.result import BadInput
from kernvet.process import blame

Facts = dict[str, Any]


def _package(name: str) -> Facts:
    if importlib.util.find_spec(name) is None:
        return {"missing": True}
    return {"version": str(importlib.import_module(name).__version__)}


def _device(asked: str) -> Facts:
    import torch

    from kernvet.backends import devices

    build = "ROCm" if torch.version.hip else "CUDA" if torch.version.cuda else None
    try:
        device = devices.open_device(devices.choose(asked))
    except BadInput as error:
        return {"build": build, "error": str(error)}
    count = getattr(torch, device.kind).device_count()
    return {"build": build, "name": device.name, "label": device.label(), "count": count, "tested": device.tested}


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
                facts = {"error": blame.summary(error)}
            file.write(json.dumps([name, facts]) + "\n")
    os._exit(0)  # a broken driver may also hang the interpreter's shutdown
