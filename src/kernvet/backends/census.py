"""A child that counts the devices, and tells whether one works. It runs nothing of a user's.

The judge imports this for its requests, so only the handlers import torch.
"""

import importlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernvet.core.protocol import Request
from kernvet.process import blame
from kernvet.process.channel import Channel
from kernvet.process.service import Service, serve

VISIBLE = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")  # where both are set, ROCm heeds the first


def each_gpu(count: int, environment: Mapping[str, str]) -> list[dict[str, str]]:
    """The setting under which a process sees that one alone, since files name "cuda:0"."""
    variable = next((name for name in VISIBLE if name in environment), VISIBLE[-1])
    names = environment[variable].split(",") if variable in environment else map(str, range(count))
    return [{variable: name.strip()} for name in names][:count]


@dataclass(frozen=True)
class Census:
    count: int  # of the devices of this kind
    identity: str  # the same for every process of the machine that has this device, whatever it sees of others


@dataclass(frozen=True)
class Count(Request[Census]):
    pass


@dataclass(frozen=True)
class Architecture:
    """What a build asks about a GPU."""

    capability: Sequence[int]
    name: str  # ROCm's


@dataclass(frozen=True)
class ReadArchitecture(Request[Architecture]):
    pass


@dataclass(frozen=True)
class TryDevice(Request[None]):
    pass


class Counter:
    def __init__(self, device: str) -> None:
        self._device, self._torch = device, importlib.import_module("torch")

    def count(self, request: Count) -> Census:
        kind, _, index = self._device.partition(":")
        number = int(index or 0)
        visible = kind == "cuda" and (os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES"))
        identity = visible.split(",")[number].strip() if visible else number
        return Census(getattr(self._torch, kind).device_count(), f"{kind}:{identity}")

    def read_architecture(self, request: ReadArchitecture) -> Architecture:
        found = self._torch.cuda.get_device_properties(self._torch.device(self._device))
        return Architecture((found.major, found.minor), getattr(found, "gcnArchName", ""))

    def try_device(self, request: TryDevice) -> None:
        device = importlib.import_module("kernvet.backends.devices").open_device(self._device)
        if (total := self._torch.ones(8, device=device.name).sum().item()) != 8:
            raise ArithmeticError(f"eight ones add up to {total}")


def main(channel: Channel, device: str) -> None:
    serve(channel, Service(Counter(device), blame.summary))
