"""A call at a size where no second copy of its inputs or outputs can be afforded, and little can be moved."""

import random
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from kernvet.backends.devices import Device
from kernvet.backends.overrides import fill_with_junk
from kernvet.core.protocol import Conduct, Invocation, Returned
from kernvet.problems import model as state
from kernvet.problems.drawing import draw_on
from kernvet.problems.source import Source
from kernvet.tensors import transport
from kernvet.tensors.samples import checksum, sampled
from kernvet.tensors.trees import Arguments, Outputs
from kernvet.worker.guards import Buffers, junk_on_the_host
from kernvet.worker.requests import Take
from kernvet.worker.watch import Cheated

OWN_USES = 2  # of a storage: by a tensor of ours, and by its Python object

_dice = random.SystemRandom()


class Large:
    def __init__(self, device: Device) -> None:
        self._device, self._inputs, self.invocation = device, Buffers(device.name), Invocation("")
        self._outputs, self._seed, self._early = Outputs({}, {}), 0, dict[str, Tensor]()

    @property
    def live(self) -> dict[str, Tensor]:
        return self._inputs.live

    def take(self, request: Take, source: Source) -> str:
        """Returns the mark of a draw that it has made itself."""
        self.drop()
        if request.tensors is not None:
            self._write(Arguments(request.invocation.frame, transport.unpack(request.tensors)), request)
            return ""
        with suppress(NameError, AttributeError, TypeError, ValueError, LookupError, OSError):  # then they are sent
            drawn = draw_on(self._device.name, source, request.draw, request.varied)
            self._write(drawn.arguments, request)
            return drawn.mark
        return ""

    def _write(self, given: Arguments, request: Take) -> None:
        self.invocation = Invocation(given.frame, effects=request.invocation.effects)
        with torch._C.DisableTorchFunction(), _disable_current_modes():
            if not self._inputs.refill(given.tensors):
                self._inputs.live = {}
                self._inputs.live = transport.moved(given.tensors, self._device.name)
            elif request.tensors is None:
                _spoil(given.tensors)

    def call(self, model: Any) -> Conduct:
        """Untimed."""
        before = {name: checksum(tensor) for name, tensor in self.live.items()}
        args, kwargs = Arguments(self.invocation.frame, self.live).build()
        with junk_on_the_host(), self._device.junk(), torch.no_grad():
            returned = {"output": model(*args, **kwargs)}
        self._device.synchronize()
        self.hold(returned | state.left_behind(None, {}, self.live, self.invocation.effects))
        return Conduct(changed=[name for name, tensor in self.live.items() if checksum(tensor) != before[name]])

    def hold(self, returned: dict[str, Any]) -> None:
        """The outputs themselves. A secret sample shows whether they were finished."""
        self._outputs, self._seed = Outputs.of(returned, copy=False), _dice.getrandbits(62)
        self._early = sampled(self._outputs.tensors, self._seed)

    def outputs(self, places: int | None = None) -> Returned:
        """Whole, or the sample that this seed picks."""
        held = self._outputs.tensors
        for name, late in sampled(held, self._seed).items():
            if not transport.same_bytes(late, self._early[name]):
                raise Cheated(f"{name} was still being written after the call had returned")
        return Returned(transport.pack(held if places is None else sampled(held, places)), self._outputs.kinds)

    def drop(self) -> None:
        self._outputs, self._early = Outputs({}, {}), {}

    def release(self) -> None:
        self.drop()
        self._inputs.live = {}
        self._device.release()


def _spoil(tensors: dict[str, Tensor]) -> None:
    """Their blocks go to the next outputs, which may equal the inputs. Those that the problem keeps are left alone."""
    blocks = {tensor.untyped_storage()._cdata: transport.raw_bytes(tensor) for tensor in tensors.values()}
    tensors.clear()
    for address, block in blocks.items():
        if torch._C._storage_Use_Count(address) <= OWN_USES:
            fill_with_junk(block)
