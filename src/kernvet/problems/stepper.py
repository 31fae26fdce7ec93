"""A sequence of steps as one call of one model, so that every probe can be put to it. And the host step."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import AcceleratorError, Tensor, nn

from kernvet.core.aborts import Abort, NotEmulated
from kernvet.problems.steps import Step, label, numbered
from kernvet.process import blame
from kernvet.tensors.trees import DEEPEST

Invariant = Callable[[Any, Step], object]


class Violated(Abort):
    """A suite's invariant does not hold of the kernel's state."""


def method_of(model: Any, name: str) -> Callable[..., Any]:
    found = model if name == "forward" and callable(model) else getattr(model, name)
    return found if callable(found) else lambda: found


def host_step_of(model: Any, name: str = "forward") -> Callable[..., Any] | None:
    """What runs ahead of each call, with its arguments, and is never captured."""
    if name != "forward":
        return getattr(model, f"{name}_host_step", None)
    return getattr(model, "host_step", None) or getattr(getattr(model, "forward", None), "host_step", None)


def hosted(model: Any, name: str = "forward") -> Callable[..., Any]:
    """A method, with its host step if it has one."""
    method, host_step = method_of(model, name), host_step_of(model, name)
    return method if host_step is None else partial(_in_turn, host_step, method)


def _in_turn(first: Callable[..., Any], then: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    first(*args, **kwargs)
    return then(*args, **kwargs)


def arguments_of(model: Any, step: Step) -> dict[str, Any]:
    """By the method's names for them, with the defaults that the step leaves to it."""
    try:
        method = getattr(model.model if isinstance(model, Stepper) else model, step.method)
        bound = inspect.signature(method).bind(*step.args, **step.kwargs)
        bound.apply_defaults()
        return dict(bound.arguments)
    except (AttributeError, TypeError, ValueError):
        return {f"argument {at + 1}": value for at, value in enumerate(step.args)} | step.kwargs


class Stepper(nn.Module):
    """Returns what each step returned, as it was then."""

    def __init__(self, model: Any, invariant: Invariant | None = None) -> None:
        super().__init__()
        self.model, self._invariant = model, invariant

    def forward(self, steps: Sequence[Step], only: Sequence[int] | None = None) -> dict[str, Any]:
        return self.run(lambda _, step: hosted(self.model, step.method)(*step.args, **step.kwargs), steps, only)

    def run(
        self, take: Callable[[int, Step], Any], steps: Sequence[Step], only: Sequence[int] | None = None
    ) -> dict[str, Any]:
        returned = {}
        for number, step in numbered(steps, only):
            returned[label(number, step.method)] = _copied(take(number, step))
            if why := self._violation(step):
                raise Violated(f"after {label(number, step.method)}, the invariant {why}")
        return returned

    def _violation(self, step: Step) -> str:
        try:
            holds = self._invariant(self.model, step) if self._invariant else None
            holds = holds is None or bool(holds.all() if isinstance(holds, Tensor) else holds)
        except AssertionError as error:
            return f"failed: {blame.summary(error)}"
        except AcceleratorError:  # the kernel's fault, which shows at the next synchronisation
            raise
        except Exception as error:  # the suite's mistake, for all that we can tell
            raise NotEmulated(f"the suite's invariant raised {blame.summary(error)}") from error
        return "" if holds else "is false"


def _copied(value: Any, depth: int = DEEPEST) -> Any:
    """A later step may rightly write to the buffer that this one returned."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if depth and isinstance(value, Mapping):
        return {key: _copied(item, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list | tuple):
        return [_copied(item, depth - 1) for item in value]
    if isinstance(value, Tensor):
        return value.clone()
    return value.copy() if hasattr(value, "__array_interface__") else value
