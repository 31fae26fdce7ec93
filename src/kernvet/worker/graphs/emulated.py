"""Graphs where there is no CUDA: a capture runs the call onto a tape and is taken back, and a replay plays the tape."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.core.aborts import NotEmulated
from kernvet.tensors.transport import is_plain, raw_bytes
from kernvet.tensors.trees import leaves
from kernvet.worker.graphs.observer import Observer
from kernvet.worker.graphs.snapshot import Snapshot, Strays
from kernvet.worker.graphs.tape import Tape

EMULATED = "graph capture was emulated: it records torch's ops and Triton's launches"
UNRECORDED = "the call does work that an emulated graph cannot record, such as a write through a raw pointer"


class Emulated:
    def __init__(self) -> None:
        self._observer = Observer()

    @property
    def doubt(self) -> str:
        """Why a replay that fails may be the emulation's fault, if it may."""
        site = self._observer.pointer_taken
        return site and f"the call takes a raw pointer ({site}), and an emulated graph cannot follow that"

    @property
    def notes(self) -> list[str]:
        reads = self._observer.unplaced_reads[:1]
        return [EMULATED, *(f"the tensor read during capture at {site} was taken to be on the host" for site in reads)]

    @contextmanager
    def eagerly(self, model: Any, tensors: Iterable[Tensor]) -> Iterator[None]:
        """Arguments, parameters and buffers are what would surely be on the device."""
        registered = (*model.parameters(), *model.buffers()) if isinstance(model, nn.Module) else ()
        self._observer.places.put([*tensors, *registered], on_device=True)
        with self._observer.observing():
            yield

    def warm_up(self, call: Callable[[], Any], before: Snapshot) -> tuple[Any, bool]:
        """Also whether it wrote to state that `before` cannot take back."""
        strays = self._observer.strays = Strays()
        with self._observer.observing():
            returned = call()
        results = [leaf for _, leaf in leaves(returned, "") if is_plain(leaf)]
        return returned, strays.beyond((storage for storage, _ in before.storages), results)

    def capture_and_replay(self, call: Callable[[], Any], before: Snapshot) -> tuple[Any, Callable[[], object]]:
        """The first replay must do just what the call did, or the tape has missed something."""
        tape, generator = Tape(), torch.get_rng_state()
        with self._observer.observing(tape):
            returned = call()
        results = [raw_bytes(leaf) for _, leaf in leaves(returned, "") if is_plain(leaf)]
        done = [(storage, storage.clone()) for storage in (*results, *(storage for storage, _ in before.storages))]
        tape.undo()
        before.restore()
        torch.set_rng_state(generator)
        try:
            tape.play()
        except RuntimeError as error:
            raise NotEmulated(f"an emulated graph cannot repeat the call: {error}") from error
        if not all(torch.equal(storage, saved) for storage, saved in done):
            raise NotEmulated(UNRECORDED)
        return returned, tape.play
