"""The judge's import of a suite file, which serves only to plan."""

import functools
import importlib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from types import ModuleType
from typing import Any

from kernvet.core.result import BadInput, Remedy
from kernvet.problems.pair import require_file
from kernvet.problems.suites import module as importing
from kernvet.problems.suites.declaration import Suite
from kernvet.problems.text import Unreadable
from kernvet.process import blame

_folders: list[str] = []  # that files have been imported from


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


def load_suites(path: str) -> list[Suite]:
    """The file's module-level suites, in order. Raises BadInput."""
    require_file(path)
    try:
        # A library may warn here that it falls back to the CPU. Where it runs, it is shown a GPU.
        with quietly(), warnings.catch_warnings(action="ignore"):
            module = _imported(path)
    except (Unreadable, KeyboardInterrupt):
        raise
    except BaseException as error:  # SystemExit and pytest's skips too
        raise BadInput(f"{path} is broken: {blame.summary(error, os.path.abspath(path))}") from None
    if not (found := importing.suites_in(vars(module), path)):
        raise BadInput(f"{path} has no kv.Suite at its top level. Assign one to a name there.", remedy=Remedy.CHECK)
    return list(found.values())


def standing_in(path: str, error: BaseException) -> ModuleType | None:
    """The file as the CPU runs it for an accelerator, if the lack of one is why its import raised `error`."""
    if "torch" not in sys.modules and "triton" not in sys.modules:
        return None
    return importlib.import_module(f"{__package__}.source").retry(path, error)


def _imported(path: str) -> ModuleType:
    """A file that another imports, or will, is one module, so that their suites share its kernel."""
    folder, name = importing.place(path)
    _forget_neighbours(folder)
    held = sys.modules.get(name)
    if held and held.__name__ == name and getattr(held, "__file__", None) == os.path.abspath(path):
        return held
    try:
        module = importing.execute(importing.compiled(path))
    except Exception as error:
        if (retried := standing_in(path, error)) is None:
            raise
        module = retried
    if name not in sys.stdlib_module_names and (held is None or held.__name__ == importing.MODULE):
        sys.modules[name] = module
    return module


def _forget_neighbours(folder: str) -> None:
    """Each folder may have a `kernels.py` of its own."""
    others = set(_folders) - {folder}
    for name in (entry.removesuffix(".py") for entry in (os.listdir(folder) if others else ())):
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and importing.place(file)[0] in others:
            for held in [held for held in sys.modules if held.partition(".")[0] == name]:
                del sys.modules[held]
    _folders.append(folder)


@contextmanager
def quietly() -> Iterator[None]:
    """What a file prints, or a compiler that it starts, must not land among the JSON."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
