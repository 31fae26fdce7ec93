"""Gates and known failures: conditions on the config and the platform, never on a case's number."""

import inspect
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from importlib import metadata
from typing import Any

from kernvet.results import Verdict

Predicate = Callable[..., object]  # of the config, or of the config and the platform
DECLARABLE = tuple(verdict.value for verdict in Verdict if verdict.failed)


@dataclass(frozen=True, kw_only=True)
class Platform:
    """Where a suite runs."""

    device: str  # "cpu", "cuda", "npu", ...
    arch: str | None  # such as "sm_90" or "gfx942"; on a CPU, the GPU that --target names

    def version(self, package: str) -> tuple[int, ...]:
        """The release numbers of an installed package, such as (3, 6, 0). Empty if it is not installed."""
        try:
            release = re.search(r"\d+(\.\d+)*", metadata.version(package).rpartition("!")[2])
        except metadata.PackageNotFoundError:
            return ()
        return tuple(map(int, release[0].split("."))) if release else ()


@dataclass(frozen=True, kw_only=True)
class Gate:
    """Cases for which `skip(config)` or `skip(config, platform)` is true are not run."""

    skip: Predicate
    reason: str

    def __post_init__(self) -> None:
        _require("kv.Gate", self.skip, self.reason)


@dataclass(frozen=True)
class Known:
    """Cases for which `when(config)` or `when(config, platform)` is true are expected to get this verdict."""

    when: Predicate
    _: KW_ONLY
    reason: str
    verdict: str = "wrong"

    def __post_init__(self) -> None:
        _require("kv.Known", self.when, self.reason)
        if self.verdict not in DECLARABLE:
            raise ValueError(f"kv.Known(verdict=) does not take {self.verdict!r}. Choose from {', '.join(DECLARABLE)}.")


def holds(predicate: Predicate, config: Any, platform: Platform) -> bool:
    return bool(predicate(config, platform) if _needs(predicate) == 2 else predicate(config))


def _needs(predicate: Predicate) -> int:
    """How many arguments. One with a default, as in `lambda c, d=d:`, is the user's own."""
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    try:
        parameters = inspect.signature(predicate).parameters.values()
    except ValueError:  # a builtin
        return 1
    return sum(p.kind in positional and p.default is p.empty for p in parameters)


def _require(what: str, predicate: Predicate, reason: str) -> None:
    if not callable(predicate) or _needs(predicate) > 2:
        raise TypeError(f"{what} takes a function of the config, or of the config and the platform.")
    if not isinstance(reason, str) or not reason.strip():
        raise ValueError(f"{what} needs a reason, which the report shows.")
