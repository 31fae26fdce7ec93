"""The two ways to capture a call and replay it: CUDA's and ROCm's own graphs, and an emulation of them."""

import gc
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from kernvet.core.aborts import NotEmulated
from kernvet.tensors.transport import is_plain, raw_bytes
from kernvet.tensors.trees import leaves
from kernvet.worker.graphs.freed import Loan, is_written, reclaimed
from kernvet.worker.graphs.observer import Observer, Tape
from kernvet.worker.graphs.snapshot import Snapshot, Strays

EMULATED = "graph capture was emulated: it records torch's ops and Triton's launches"
UNRECORDED = "the call does work that an emulated graph cannot record, such as a write through a raw pointer"
SCALAR_BYTES = 16  # a tensor of no more, whose place is not known, may be a number of the host that a graph freezes


class Real:
    doubt = ""
    holds_freed = wrote_freed = False  # the first cannot be seen here

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._stream = torch.cuda.Stream()  # for the warm-up too: cuBLAS keeps a workspace for each stream

    def eagerly(self, model: Any, tensors: Iterable[Tensor]) -> AbstractContextManager[None]:
        return nullcontext()

    def warm_up(self, call: Callable[[], Any], before: Snapshot) -> tuple[Any, bool]:
        with self._aside():
            return call(), False

    def capture_and_replay(self, call: Callable[[], Any], before: Snapshot) -> tuple[Any, Callable[[], object]]:
        """Not through `torch.cuda.graph`: its exit hides the error that names the line, and stays on the stream."""
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        gc.collect()  # an earlier graph that was destroyed during the capture would break it
        with self._aside():
            graph.capture_begin(pool)
            try:
                returned = call()
            except BaseException:
                with suppress(RuntimeError):
                    _end(graph, pool)
                raise
            _end(graph, pool)
        graph.replay()
        return returned, partial(self._replay, graph)

    def _replay(self, graph: Any) -> None:
        self.wrote_freed |= is_written(reclaimed(), graph.replay)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """The default stream cannot be captured."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.synchronize()


def _end(graph: Any, pool: Any) -> None:
    """torch does not clear up after a broken capture: the process could then draw no random number on the device."""
    try:
        graph.capture_end()
    except RuntimeError:
        with suppress(RuntimeError, AttributeError):
            torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        with suppress(RuntimeError), warnings.catch_warnings(action="ignore"):  # that the graph is empty
            whole = torch.cuda.CUDAGraph()
            whole.capture_begin()
            whole.capture_end()
        raise


class Emulated:
    """A capture runs the call onto a tape and is taken back, and a replay plays the tape."""

    holds_freed = wrote_freed = False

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
        places, generator = self._observer.places, torch.get_rng_state()
        unplaced = (t for t, _ in before.storages if places.on_device(t) is None and len(t) > SCALAR_BYTES)
        tape = Tape([*places.storages_on_device(), *(tensor.untyped_storage() for tensor in unplaced)])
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
        return returned, partial(self._replay, tape, tape.let_go())

    def _replay(self, tape: Tape, loans: list[Loan]) -> None:
        gc.collect()  # a cycle may be all that keeps a buffer
        freed = [stand_in for loan in loans if (stand_in := loan.take()) is not None]
        self.holds_freed |= bool(freed)
        self.wrote_freed |= is_written(freed, tape.play)
        tape.let_go()
