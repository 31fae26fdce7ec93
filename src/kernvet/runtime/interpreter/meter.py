"""What the launches of one call did, and what they may cost."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

OnLaunch = Callable[[], AbstractContextManager[Any]]


@dataclass
class Meter:
    limit: float | None = None
    on_launch: OnLaunch = nullcontext
    compile_first: bool = False
    launches: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)  # kernel name, grid
    work: float = 0.0  # counted, in units of about a second
    tf32: bool = False  # whether a float32 tl.dot ran at TF32


_open: list[Meter] = []


@contextmanager
def metered(limit: float | None, on_launch: OnLaunch = nullcontext, *, compile_first: bool = False) -> Iterator[Meter]:
    """Count the launches made inside, run each under `on_launch()`, and raise OverBudget past `limit`.

    With `compile_first`, a kernel that the real compiler rejects is refused even if it could be interpreted.
    """
    _open.append(Meter(limit, on_launch, compile_first))
    try:
        yield _open[-1]
    finally:
        _open.pop()


def current() -> Meter:
    """The innermost open meter, or one that nobody reads."""
    return _open[-1] if _open else Meter()
