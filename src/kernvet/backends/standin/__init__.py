"""Runs files written for one accelerator on the CPU, or on another accelerator.

On the CPU, a user's file is shown tensors that claim to be on `cuda:0`, and every device that it hands to torch is
turned back into the CPU. Both happen in the file's own code (`rewriter`), so torch's functions keep their identity and
their speed, and no mode has to be active. A device that escapes all the same raises NotEmulated.
"""

from kernvet.backends.standin import devices, patches, rewriter
from kernvet.backends.standin.rewriter import rewrite

__all__ = ["install", "rewrite"]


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
