"""Which suites are read together, as covering one kernel."""

import functools
from collections.abc import Iterable
from typing import Any

from kernvet.problems.suitefiles.declaration import Suite


def families_of(suites: Iterable[Suite]) -> list[tuple[str, list[Suite]]]:
    """The suites that name one family, and those that name none and share a kernel."""
    families: dict[Any, tuple[str, list[Suite]]] = {}
    for suite in suites:
        kernel: Any = suite.kernel
        while isinstance(kernel, functools.partial):
            kernel = kernel.func
        # A bound method, such as an autograd function's `apply`, is a new object each time that it is named.
        identity = (id(kernel.__self__), kernel.__name__) if hasattr(kernel, "__self__") else id(kernel)
        name = suite.family or getattr(kernel, "__name__", type(kernel).__name__)
        families.setdefault(suite.family or identity, (suite.name if name == "<lambda>" else name, []))[1].append(suite)
    return list(families.values())
