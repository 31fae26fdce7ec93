"""A child that counts the devices, and tells whether one works. It runs nothing of a user's."""

import os

import torch

from kernvet.backends.devices import open_device
from kernvet.process import blame
from kernvet.process.channel import Channel, Message
from kernvet.process.service import serve


class Census:
    def __init__(self, device: str) -> None:
        self._device = device

    def count(self) -> Message:
        """`identity` is the same for every process of the machine that has this device, whatever it sees of others."""
        kind, _, index = self._device.partition(":")
        number, cuda = int(index or 0), kind == "cuda"
        visible = os.environ.get("HIP_VISIBLE_DEVICES") or os.environ.get("CUDA_VISIBLE_DEVICES")
        return {
            "count": getattr(torch, kind).device_count(),
            "identity": f"{kind}:{visible.split(',')[number].strip() if cuda and visible else number}",
        }

    def capability(self) -> Message:
        return {"capability": torch.cuda.get_device_capability(torch.device(self._device))}

    def check(self) -> Message:
        device = open_device(self._device)
        if (total := torch.ones(8, device=device.name).sum().item()) != 8:
            raise ArithmeticError(f"eight ones add up to {total}")
        return {}


def main(channel: Channel, device: str) -> None:
    serve(channel, Census(device), lambda error: {"message": blame.summary(error)})
