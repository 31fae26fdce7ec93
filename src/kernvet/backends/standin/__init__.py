"""Runs files written for one accelerator on the CPU, or on another accelerator.

On the CPU, a user's file is shown tensors that claim to be on `cuda:0`, and every device that it hands to torch is
turned back into the CPU. Both happen in the file's own code (`rewriter`), so torch's functions keep their identity and
their speed, and no mode has to be active. A device that escapes all the same raises NotEmulated.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from kernvet.backends.standin import devices, loaded, patches, rewriter
from kernvet.backends.standin.rewriter import rewrite

__all__ = ["borrowed", "install", "rewrite"]


def install(target: str) -> None:
    """Stand `target` in for every other accelerator, for the rest of this process's life."""
    if devices.setting.target is not None:
        return
    devices.setting.choose(target)
    patches.install()
    patches.install_vendors()
    rewriter.install()
    if devices.setting.emulated:
        patches.install_operators()
        patches.install_scripts()


@contextmanager
def borrowed(called: Iterable[Any]) -> Iterator[None]:
    """The CPU stands in while these run, in a process that has imported them already, and is left as it was."""
    with ExitStack() as undo:
        if devices.setting.target is None:
            undo.callback(vars(devices.setting).update, vars(devices.setting).copy())
            devices.setting.choose("cpu")
            undo.enter_context(patches.for_a_while())
        if devices.setting.emulated:
            undo.enter_context(loaded.rewritten(called))
        yield
