"""Streams, events and captures. Work is done when it is asked for, but what nobody has waited for is remembered."""

import contextlib
import time
from typing import Any, Protocol

import torch


class Listener(Protocol):
    """An emulated graph capture."""

    @property
    def capturing(self) -> bool: ...

    def refuse(self, what: str) -> None:
        """Raises if a graph is being captured."""


listeners: list[Listener] = []


def is_capturing() -> bool:
    return bool(listeners) and listeners[-1].capturing


class Order:
    """Any wait counts for every stream, so no work is ever taken for unjoined that is not."""

    depth = 0  # of the side streams that have been entered
    waits = 0


def wait(*args: Any, **kwargs: Any) -> bool:
    Order.waits += 1
    return True


def synchronize(*args: Any, **kwargs: Any) -> None:
    """The host's own wait, which a graph's capture forbids."""
    if listeners:
        listeners[-1].refuse("makes the host wait for the device")
    wait()


class Event:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._seconds = 0.0

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        return (end_event._seconds - self._seconds) * 1e3

    synchronize = synchronize
    wait = query = wait


class StreamContext(contextlib.ContextDecorator):
    def __init__(self, stream: Any = None) -> None:
        self._entered = stream

    def __enter__(self) -> Any:
        Order.depth += self._entered not in (None, DEFAULT)
        return self

    def __exit__(self, *error: object) -> None:
        Order.depth -= self._entered not in (None, DEFAULT)


class Stream(StreamContext):
    cuda_stream = npu_stream = mlu_stream = gcu_stream = stream_id = device_index = priority = 0
    device = torch.device("cuda", 0)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def priority_range(self) -> tuple[int, int]:
        return 0, 0

    synchronize = synchronize
    wait_stream = wait_event = query = wait


DEFAULT = Stream()
