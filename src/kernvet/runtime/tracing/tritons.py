"""One launch of a Triton kernel, compiled or interpreted, parted from the host's work that goes with it."""

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

Change = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Launch:
    run: Callable[..., Any]  # Triton's own method
    kernel: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)

    @property
    def tensors(self) -> list[Tensor]:
        return list(_tensors_of([*self.args, *self.kwargs.values()]))

    def prepared(self) -> "Launch":
        """Runs the kernel's hooks and its grid's function. What these do is not the kernel's work, nor in a graph."""
        for hook in self._hooks:
            hook(*self.args, **self._given())
        grid = self.kwargs["grid"]
        if callable(grid) and (bound := self._bound()) is not None:
            grid = grid(bound)
        if isinstance(grid, tuple | list):
            grid = tuple(size.item() if isinstance(size, Tensor) else size for size in grid)
        return replace(self, kwargs=self.kwargs | {"grid": grid})

    def over(self, change: Change) -> "Launch":
        """With each tensor changed, and out of reach of later changes to a descriptor."""
        kwargs = {name: _changed(change, value) for name, value in self.kwargs.items()}
        return replace(self, args=_changed(change, self.args), kwargs=kwargs)

    def __call__(self) -> Any:
        hooks, self.kernel.pre_run_hooks = self._hooks, []
        try:
            return self.run(self.kernel, *self.args, **self.kwargs)
        finally:
            self.kernel.pre_run_hooks = hooks

    @property
    def _hooks(self) -> list[Callable[..., object]]:
        return getattr(self.kernel, "pre_run_hooks", [])

    def _given(self) -> dict[str, Any]:
        return {name: value for name, value in self.kwargs.items() if name not in ("grid", "warmup")}

    def _bound(self) -> dict[str, Any] | None:
        """None if the arguments do not fit, which the launch will say in its own words."""
        signature = inspect.signature(self.kernel.fn)
        try:
            bound = signature.bind(*self.args, **{n: v for n, v in self._given().items() if n in signature.parameters})
        except TypeError:
            return None
        bound.apply_defaults()
        return dict(bound.arguments)


def _wraps_tensor(value: Any) -> bool:
    """As a descriptor does, and what `triton.reinterpret` returns."""
    return isinstance(getattr(value, "base", None), Tensor)


def _tensors_of(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors_of(value)
        elif isinstance(value, Tensor):
            yield value
        elif _wraps_tensor(value):
            yield value.base


def _changed(change: Change, value: Any) -> Any:
    if isinstance(value, tuple):
        items = [_changed(change, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    if isinstance(value, Tensor):
        return change(value)
    if _wraps_tensor(value):
        value = copy.copy(value)
        lists = {name: list(held) for name, held in vars(value).items() if isinstance(held, list)}
        vars(value).update(lists, base=change(value.base))
    return value
