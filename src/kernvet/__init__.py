"""Tells whether an accelerator kernel is right, and how fast it is, against a PyTorch reference."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernvet.api.judge import Judge as Judge
    from kernvet.api.verify import Failure as Failure
    from kernvet.api.verify import assert_close as assert_close
    from kernvet.api.verify import using as using
    from kernvet.api.verify import verify as verify
    from kernvet.contracts.declared.quantised import Quantised as Quantised
    from kernvet.contracts.declared.regions import Close as Close
    from kernvet.contracts.declared.regions import Exact as Exact
    from kernvet.contracts.declared.regions import Unordered as Unordered
    from kernvet.contracts.declared.topk import TopK as TopK
    from kernvet.core import __version__ as __version__
    from kernvet.core.result import BadInput as BadInput
    from kernvet.core.result import Result as Result
    from kernvet.core.result import Unsupported as Unsupported
    from kernvet.problems.inputs import paged as paged
    from kernvet.problems.inputs import poisoned as poisoned
    from kernvet.problems.inputs import ragged as ragged
    from kernvet.problems.inputs import tied as tied
    from kernvet.problems.steps import Graph as Graph
    from kernvet.problems.steps import Step as Step
    from kernvet.problems.suites import Gate as Gate
    from kernvet.problems.suites import Known as Known
    from kernvet.problems.suites import Suite as Suite
    from kernvet.problems.wrappers import Contiguous as Contiguous
    from kernvet.problems.wrappers import Fixed as Fixed
    from kernvet.problems.wrappers import Free as Free
    from kernvet.problems.wrappers import Index as Index
    from kernvet.problems.wrappers import InOut as InOut
    from kernvet.problems.wrappers import Out as Out
    from kernvet.problems.wrappers import Scratch as Scratch
    from kernvet.space.config import Config as Config
    from kernvet.space.flags import Context as Context
    from kernvet.space.flags import Env as Env
    from kernvet.space.knobs import Choice as Choice
    from kernvet.space.knobs import Float as Float
    from kernvet.space.knobs import Int as Int
    from kernvet.space.knobs import Lengths as Lengths
    from kernvet.space.space import Space as Space

# The public names, each with its module. That is imported on first use, so that `import kernvet` imports no torch.
_HOMES = {
    "verify": "api.verify",
    "assert_close": "api.verify",
    "using": "api.verify",
    "Failure": "api.verify",
    "Judge": "api.judge",
    "Suite": "problems.suites",
    "Gate": "problems.suites",
    "Known": "problems.suites",
    "Step": "problems.steps",
    "Graph": "problems.steps",
    "Unsupported": "core.result",
    "ragged": "problems.inputs",
    "paged": "problems.inputs",
    "tied": "problems.inputs",
    "poisoned": "problems.inputs",
    "Out": "problems.wrappers",
    "InOut": "problems.wrappers",
    "Scratch": "problems.wrappers",
    "Free": "problems.wrappers",
    "Fixed": "problems.wrappers",
    "Index": "problems.wrappers",
    "Contiguous": "problems.wrappers",
    "BadInput": "core.result",
    "Result": "core.result",
    "Close": "contracts.declared.regions",
    "Exact": "contracts.declared.regions",
    "Quantised": "contracts.declared.quantised",
    "TopK": "contracts.declared.topk",
    "Unordered": "contracts.declared.regions",
    "Config": "space.config",
    "Choice": "space.knobs",
    "Env": "space.flags",
    "Context": "space.flags",
    "Lengths": "space.knobs",
    "Float": "space.knobs",
    "Int": "space.knobs",
    "Space": "space.space",
}
__all__ = list(_HOMES)


def _repair_triton() -> None:
    """A result is computed before `assert_close` is called, so Triton's own interpreter must not be what does it."""
    if os.environ.get("TRITON_INTERPRET") == "1":
        importlib.import_module("kernvet.backends.first_launch").install()


if "_pytest" not in sys.modules:  # pytest imports this package in every run, and the plugin knows who else does
    _repair_triton()


def __getattr__(name: str) -> Any:
    if (home := "core" if name == "__version__" else _HOMES.get(name)) is None:
        raise AttributeError(f"module 'kernvet' has no attribute {name!r}")
    if home == "api.verify":
        _repair_triton()
    return getattr(importlib.import_module(f"kernvet.{home}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
