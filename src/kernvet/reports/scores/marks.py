"""As much of one result as a score needs."""

import statistics
import sys
from collections.abc import Iterator
from typing import NamedTuple

from kernvet.records.attempts import NOT_RUN
from kernvet.records.format import Fields
from kernvet.results import BY_FIRST_FAILURE, TURNED_OFF, UNTRIED, Status, Verdict

EXCUSABLE = frozenset({"sizes", "layout"})  # benchmarks often let a kernel specialise
TOLERANCES = ("precision", "atol", "rtol")


class Times(NamedTuple):
    """Of the candidate, in seconds."""

    median: float
    std: float
    least: float
    most: float
    pairs: int


class Mark(NamedTuple):
    verdict: str
    strict: bool = False  # no probe failed, not even one that --allow excused
    allowed: bool = False  # none failed but `sizes` and `layout`
    reduced: bool = False
    interpreted: bool = False
    allclose: bool | None = None
    speedup: float | None = None  # only at the given sizes, and only of a kernel that was not interpreted
    times: Times | None = None
    baseline: str = ""
    device: str = ""
    unasked: tuple[str, ...] = ()  # the probes that were turned off
    eased: tuple[str, ...] = ()  # the options that changed the problem, or what counts as right


UNJUDGED = Mark(NOT_RUN)


def mark(result: Fields, settings: Fields) -> Mark:
    verdict, probes = sys.intern(result["verdict"]), result.get("probes") or ()
    failed = {probe["probe"] for probe in probes if probe["status"] == Status.FAILED}
    reduced, interpreted, passed = bool(result.get("reduced")), bool(result.get("interpreted")), verdict == Verdict.PASS
    speedup = result.get("speedup") if passed and not (reduced or interpreted) else None
    speedup = None if speedup and speedup.get("reduced") else speedup  # only `full` ran at the given size
    return Mark(
        verdict,
        passed and not failed,
        (passed or _is_excusable(result)) and failed <= EXCUSABLE,
        reduced,
        interpreted,
        allclose if isinstance(allclose := result.get("allclose"), bool) else None,
        _positive(speedup["median"]) if speedup else None,
        _times(speedup) if speedup else None,
        sys.intern(speedup.get("baseline", "eager")) if speedup else "",
        sys.intern((result.get("platform") or {}).get("device", "")),
        tuple(sys.intern(p["probe"]) for p in probes if p["summary"] in TURNED_OFF and p["probe"] != "timing"),
        tuple(map(sys.intern, _eased(result, settings))),
    )


def _eased(result: Fields, settings: Fields) -> Iterator[str]:
    yield from (f"--{name} {settings[name]}" for name in TOLERANCES if settings.get(name) is not None)
    yield from ["--workload-tolerance"] if settings.get("workload_tolerance") else []
    yield from (f"--set {name}={value}" for name, value in (settings.get("set") or {}).items())
    yield from (f"--sweep {name}" for name in result.get("swept") or ())


def _is_excusable(result: Fields) -> bool:
    """Whether `--allow sizes,layout` would have made it a pass."""
    findings = result.get("findings")
    if not findings or result.get("doubt") or any(probe["summary"] == BY_FIRST_FAILURE for probe in result["probes"]):
        return False
    return all(
        found["probe"] in EXCUSABLE and found["verdict"] != Verdict.CHEAT and found.get("given_size") != UNTRIED
        for found in findings
    )


def _times(speedup: Fields) -> Times:
    median = _positive(speedup["candidate_seconds"])
    quantiles = [float(seconds) for seconds in speedup.get("candidate_times") or (median,)]
    mean = statistics.fmean(quantiles)
    std = statistics.fmean((seconds - mean) ** 2 for seconds in quantiles) ** 0.5
    return Times(median, std, min(quantiles), max(quantiles), int(speedup["pairs"]))


def _positive(value: float) -> float:
    if not 0 < float(value) < float("inf"):
        raise ValueError(value)
    return float(value)
