"""A graph keeps addresses, not tensors. Memory that was freed after its capture is poisoned for each replay."""

import gc
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from kernvet.contracts.comparison import NAN_BYTE

LARGEST_SMALL = 2**20  # bytes: CUDA's allocator serves no more than this from a segment for small tensors
USUAL_POOL = (0, 0)  # a graph's own pool keeps what was freed in it


def is_written(freed: Sequence[Tensor], replay: Callable[[], object]) -> bool:
    """Whether a replay writes to these bytes. If it reads them, its results show that."""
    for block in freed:
        block.fill_(NAN_BYTE)
    replay()
    return any(int(block.min()) != NAN_BYTE for block in freed)


# On a GPU, by taking all that the allocator would give to the next tensors.


def free_blocks(segments: Iterable[Mapping[str, Any]], device: int) -> Iterator[tuple[int, int]]:
    """The size and the stream of each request that it takes to get them all."""
    for segment in segments:
        if segment["device"] == device and tuple(segment.get("segment_pool_id", USUAL_POOL)) == USUAL_POOL:
            for size in (block["size"] for block in segment["blocks"] if block["state"] == "inactive"):
                most = LARGEST_SMALL if segment["segment_type"] == "small" else size
                yield from ((min(most, size - start), segment["stream"]) for start in range(0, size, most))


def reclaimed() -> list[Tensor]:
    """Largest first, so that each request fits its own block best."""
    gc.collect()
    torch.cuda.synchronize()
    segments = torch.cuda.memory_snapshot() if torch.cuda.get_allocator_backend() == "native" else []
    blocks = []
    for size, stream in sorted(free_blocks(segments, torch.cuda.current_device()), reverse=True):
        with torch.cuda.stream(torch.cuda.ExternalStream(stream) if stream else torch.cuda.default_stream()):
            blocks.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
    return blocks


# In the emulation, by letting go of each storage between replays.


class Loan:
    """A tape's windows on a storage that was there before the capture, and that only the candidate keeps alive."""

    def __init__(self, storage: UntypedStorage) -> None:
        self._storage, self._device = weakref.ref(storage), storage.device
        self._place = storage.data_ptr(), storage.nbytes()
        self._windows: list[tuple[Tensor, tuple[Any, ...]]] = []

    def add(self, window: Tensor) -> None:
        views = (window,) if window._base is None else (window, window._base)
        self._windows += [(view, (view.storage_offset(), view.shape, view.stride())) for view in views]

    def take(self) -> Tensor | None:
        """If the storage was freed, or moved by `resize_`, returns the bytes that stand in for it."""
        storage, stand_in = self._storage(), None
        if storage is None or (storage.data_ptr(), storage.nbytes()) != self._place:
            stand_in = torch.empty(self._place[1], dtype=torch.uint8, device=self._device)
            storage = stand_in.untyped_storage()
        with torch.inference_mode():
            for window, place in self._windows:
                window.set_(storage, *place)
        return stand_in

    def give_back(self) -> None:
        with torch.inference_mode():
            for window, _ in self._windows:
                window.set_(window.new_empty(0).untyped_storage(), 0, (0,), (1,))
