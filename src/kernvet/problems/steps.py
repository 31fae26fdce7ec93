"""`kv.Step` and `kv.Graph`, and how a case's id spells some of its steps. It imports no torch."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

SPELLED = re.compile(r"[1-9]\d{0,8}\.\w+(,[1-9]\d{0,8}\.\w+)*")
# Which call gave an output. It differs from config to config, where the fault is the same.
POSITION = re.compile(r"(?<=step) \d+| of call \d+")


@dataclass(init=False, eq=False)
class Step:
    """One call in a sequence: `kv.Step("decode", q, lengths)` is `model.decode(q, lengths)`, on both sides.

    "forward" calls the model itself. The name of an attribute that is not callable reads it.
    """

    __module__ = "kernvet"

    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __init__(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        if not isinstance(method, str) or not method.isidentifier():
            raise TypeError(f"kv.Step takes the name of a method first, not {method!r:.60}.")
        self.method, self.args, self.kwargs = method, args, kwargs


class Graph:
    """How to capture a kernel.

    `steps` are the methods to capture in a sequence; the others run eagerly. With `buckets`, a batch is padded to the
    smallest of these sizes that holds it. `pad` names the arguments whose first axis is the batch, each with the
    value of its padded slots.
    """

    __module__ = "kernvet"

    def __init__(
        self,
        *,
        steps: str | Iterable[str] = "forward",
        buckets: Iterable[int] = (),
        pad: Mapping[str, float] | None = None,
    ) -> None:
        self.steps, sizes = _tuple(steps), _tuple(buckets)
        if not self.steps or not all(isinstance(method, str) for method in self.steps):
            raise TypeError(f"kv.Graph(steps=) takes the names of methods, not {steps!r:.60}.")
        if not all(type(size) is int and size > 0 for size in sizes):
            raise TypeError(f"kv.Graph(buckets=) takes batch sizes, not {buckets!r:.60}.")
        if not isinstance(pad, Mapping | None) or not all(isinstance(v, int | float) for v in (pad or {}).values()):
            raise TypeError(f"kv.Graph(pad=) takes a dict from arguments' names to numbers, not {pad!r:.60}.")
        if bool(sizes) != bool(pad):
            raise TypeError("kv.Graph takes buckets= and pad= together: the sizes, and what padded slots hold.")
        self.buckets, self.pad = tuple(sorted(set(sizes))), dict(pad or {})


def _tuple(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def numbered(steps: Sequence[Step], only: Sequence[int] | None = None) -> list[tuple[int, Step]]:
    """Steps count from 1, and keep their numbers in a shorter sequence."""
    return [(number, steps[number - 1]) for number in only or range(1, len(steps) + 1)]


def label(number: int, method: str) -> str:
    return f"step {number} ({method})"


def spell(steps: Iterable[tuple[int, str]]) -> str:
    return ",".join(f"{number}.{method}" for number, method in steps)


def read(text: str) -> list[tuple[int, str]]:
    """Empty unless the whole text spells steps, in their order."""
    parts = [part.partition(".") for part in text.split(",")] if SPELLED.fullmatch(text) else []
    numbers = [int(number) for number, _, _ in parts]
    return [(int(number), method) for number, _, method in parts] if numbers == sorted(set(numbers)) else []
