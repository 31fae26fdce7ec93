"""What a case was held to, and whether one run asked less of it than another."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from kernvet.results import PRECISIONS

LADDER = (None, *PRECISIONS)
DEMANDS = ("backward", "deterministic", "nonfinite", "target", "graph", "require_kernel")
LIMITS = {"timeout": "hang", "compile_timeout": "hang", "memory_limit": "crash"}  # and the verdict that each can cause


@dataclass(frozen=True, eq=False)
class Terms:
    """Shared by the results that were judged alike."""

    settings: Mapping[str, Any]
    ran: frozenset[str]  # probes
    off: frozenset[str]  # those that might have applied

    @classmethod
    def of(cls, run: Mapping[str, Any], own: Mapping[str, Any], probes: Mapping[str, bool | None]) -> "Terms":
        """`probes` says True of one that ran and False of one that was turned off. The run's choices come first."""
        settings = {**own, **{name: value for name, value in run.items() if value is not None and value is not False}}
        settings["allow"] = {*(run.get("allow") or ()), *(own.get("allow") or ())} - {"inconclusive"}
        ran, off = (frozenset(name for name, state in probes.items() if state is wanted) for wanted in (True, False))
        return cls(settings, ran, off - {"timing"})


@lru_cache(maxsize=1024)
def weaker(base: Terms, new: Terms) -> tuple[str, ...]:
    return tuple(_weaker(base, new))


def _weaker(base: Terms, new: Terms) -> Iterator[str]:
    before, after = base.settings, new.settings
    if lost := base.ran & new.off:
        yield f"without the {_probes(lost)}"
    if excused := after["allow"] - before["allow"]:
        yield f"with the {_probes(excused)} allowed to fail"
    if _rank(after.get("precision")) > _rank(before.get("precision")):
        yield f"at precision {after['precision']}"
    bounds = [name for name in ("atol", "rtol") if name in after]
    envelope = "atol" not in before and "rtol" not in before  # no pair of bounds is known to be as tight
    yield from (f"with --{name} {after[name]}" for name in bounds if envelope or after[name] > before.get(name, 0))
    yield from (f"without --{_flag(name)}" for name in DEMANDS if before.get(name) and not after.get(name))


def easier(base: Terms, new: Terms, verdict: str) -> Iterator[str]:
    """What could hide a failure of this verdict, and is no loss otherwise."""
    before, after = base.settings, new.settings
    for name, caused in LIMITS.items():
        if caused == verdict and after.get(name, 0) > before.get(name, 0):
            yield f"with --{_flag(name)} {after[name]:g}"
    if verdict == "flaky" and after.get("repeat", 1) < before.get("repeat", 1):
        yield f"without --repeat {before['repeat']}"


def _rank(precision: str | None) -> int:
    return LADDER.index(precision) if precision in LADDER else len(LADDER)


def _probes(names: frozenset[str] | set[str]) -> str:
    return f"{'probe' if len(names) == 1 else 'probes'} {', '.join(sorted(names))}"


def _flag(name: str) -> str:
    return name.replace("_", "-")
