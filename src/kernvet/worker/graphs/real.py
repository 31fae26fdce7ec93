"""CUDA's and ROCm's own graphs."""

import gc
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor

from kernvet.worker.graphs.snapshot import Snapshot


class Real:
    doubt = ""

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
        return returned, graph.replay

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
