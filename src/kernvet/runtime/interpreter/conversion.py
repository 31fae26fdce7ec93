"""Turns every interpreted function into a compiled one, for good. Only a forked child may do this."""

import gc
import inspect
import os
from typing import Any

import triton
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction


def leave_the_interpreter() -> list[JITFunction]:
    """Each function is converted at its first use, as reading its source is slow; it then joins the list returned."""
    gc.disable()
    gc.unfreeze()
    triton.knobs.runtime.interpret = False
    used: list[JITFunction] = []
    # Python lets an object change only to a class of the same layout: one that also derives from its own.
    members = {name: inspect.getattr_static(JITFunction, name, None) for name in vars(InterpretedFunction)}
    overrides = {name: member for name, member in members.items() if name not in ("__name__", "__orig_bases__")}
    compiled = type("JITFunction", (InterpretedFunction, JITFunction), overrides)

    def convert(function: Any, name: str) -> Any:
        function.__class__ = compiled
        try:
            function.__dict__ = vars(JITFunction(function.fn, **function.kwargs))
        except Exception:  # its source has gone. Raised inside the compiler, this would pass for a rejection
            os._exit(1)
        used.append(function)
        return getattr(function, name)

    unused = type("JITFunction", (compiled,), {"__getattribute__": convert})
    for function in [x for x in gc.get_referrers(InterpretedFunction) if type(x) is InterpretedFunction]:
        module, name = function.fn.__module__ or "", function.fn.__name__
        function.__class__ = unused
        if module.startswith("triton.language") and name in vars(tl.tensor):
            setattr(tl.tensor, name, function)
    return used
