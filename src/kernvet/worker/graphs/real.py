"""CUDA's and ROCm's own graphs."""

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
        graph = torch.cuda.CUDAGraph()
        with self._aside():
            graph.capture_begin()
            try:
                returned = call()
            except BaseException:
                with suppress(RuntimeError):
                    graph.capture_end()
                raise
            graph.capture_end()
        graph.replay()
        return returned, graph.replay

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """The default stream cannot be captured."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.synchronize()
