"""Times calls in the process that makes them."""

import statistics
from typing import Any

import torch

from kernvet.runtime.devices import Device
from kernvet.runtime.parcels import duplicate, raw_bytes
from kernvet.runtime.trees import Arguments


def median_seconds(device: Device, model: Any, arguments: Arguments, calls: int) -> float:
    """Every call gets the same inputs, even from a model that overwrites them."""
    working = Arguments(arguments.frame, duplicate(arguments.tensors))
    args, kwargs = working.build()
    pairs = [(raw_bytes(working.tensors[name]), raw_bytes(t)) for name, t in arguments.tensors.items()]
    times = []
    with torch.no_grad():
        for _ in range(calls):
            for used, pristine in pairs:
                used.copy_(pristine)
            times.append(device.seconds(lambda: model(*args, **kwargs)))
    return statistics.median(times)
