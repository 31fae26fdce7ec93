"""As much of each case of a record as a comparison needs, in a few hundred bytes."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from kernvet.core.result import PRECISIONS, Verdict
from kernvet.records.format import Fields
from kernvet.records.reader import MALFORMED, Record
from kernvet.records.skimming import Skimmer

LADDER = (None, *PRECISIONS)
DEMANDS = ("backward", "deterministic", "nonfinite", "target", "graph", "require_kernel")
LIMITS = {"timeout": "hang", "compile_timeout": "hang", "memory_limit": "crash"}  # and the verdict that each can cause
NOT_RUN = "not_run"  # in place of a verdict
FAILED = frozenset(verdict.value for verdict in Verdict if verdict.failed)
FAULTY = FAILED | {Verdict.KNOWN.value}
JUDGED = FAULTY | {Verdict.PASS.value}


# What a case was held to, and whether one run asked less of it than another.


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


class Failure(NamedTuple):
    verdict: str  # also of a known one
    probe: str
    needs: frozenset[str]  # the probes that showed it, and the result's other findings
    message: str
    replay: str


class Speed(NamedTuple):
    median: float
    low: float
    high: float
    seconds: float
    baseline: str


@dataclass(slots=True)
class Attempt:
    """One case in one record."""

    verdict: str
    device: str  # empty if the record does not show it
    knobs: tuple[str, ...]
    values: tuple[Any, ...]
    terms: Terms
    reason: str | None = None
    seed: int | None = None
    error: float | None = None
    speed: Speed | None = None
    failure: Failure | None = None
    cut: Mapping[str, int] | None = None  # the sizes that were reduced, as used

    @property
    def config(self) -> dict[str, Any]:
        return dict(zip(self.knobs, self.values, strict=True))


class Attempts:
    """Iterates over a record's ids, each with its attempt: the results, and then what was not run."""

    def __init__(self, record: Record) -> None:
        self.record, self.devices = record, set[str]()
        self._terms: dict[Any, Terms] = {}
        self._knobs: dict[tuple[str, ...], tuple[str, ...]] = {}

    def __iter__(self) -> Iterator[tuple[str, Attempt]]:
        record, nowhere = self.record, []  # a gated case never reached the device
        for result in record.results(Skimmer()):
            if (attempt := self._checked(result)).device:
                self.devices.add(attempt.device)
                yield result["id"], attempt
            else:
                nowhere.append((result["id"], attempt))
        for id, reason in record.not_run.items():
            unjudged = {"id": id, "verdict": NOT_RUN, "reason": reason, "config": record.plan[id].get("config")}
            nowhere.append((id, self._checked(unjudged)))
        for id, attempt in nowhere:
            attempt.device = min(self.devices) if len(self.devices) == 1 else ""
            yield id, attempt

    def _checked(self, result: Fields) -> Attempt:
        try:
            return self._attempt(result)
        except MALFORMED:
            raise self.record.malformed(result["id"]) from None

    def _attempt(self, result: Fields) -> Attempt:
        get, config = result.get, _config(result)
        knobs, device = tuple(config), (get("platform") or {}).get("device", "")
        return Attempt(
            sys.intern(result["verdict"]),
            sys.intern(device),
            self._knobs.setdefault(knobs, knobs),
            tuple([sys.intern(value) if type(value) is str else value for value in config.values()]),
            self._terms_of(result),
            (reason := get("reason")) and sys.intern(reason),
            get("seed"),
            None if (error := get("error")) is None else float(error),
            _speed(speedup) if (speedup := get("speedup")) else None,
            _failure(result) if get("findings") else None,
            {name: int(size["used"]) for name, size in result["reduced"].items()} if get("reduced") else None,
        )

    def _terms_of(self, result: Fields) -> Terms:
        own = self.record.plan.get(result["id"], result).get("settings")
        if (terms := self._terms.get(key := (own and repr(own), result.get("probes", ())))) is None:
            terms = self._terms[key] = Terms.of(self.record.header["settings"], own or {}, dict(key[1]))
        return terms


def _config(result: Fields) -> Fields:
    """All that makes it this case, at the sizes given."""
    config = result.get("config") or {}
    if reduced := result.get("reduced"):
        config |= {name: size["given"] for name, size in reduced.items()}
    if environment := result.get("environment"):
        config |= {f"${name}": value for name, value in environment.items()}
    if mode := result.get("mode"):
        config["--mode"] = mode
    return config


def _speed(speedup: Fields) -> Speed:
    ratios = float(speedup["median"]), float(speedup["low"]), float(speedup["high"])
    return Speed(*ratios, float(speedup.get("candidate_seconds", "nan")), sys.intern(speedup.get("baseline", "eager")))


def _failure(result: Fields) -> Failure:
    findings, probes = result["findings"], {probe for probe, _ in result["probes"]}
    named = {name for found in findings for name in (found["probe"], found.get("case", "").partition("/")[0])}
    worst, needs = findings[0], frozenset(map(sys.intern, named & probes))
    verdict, probe = sys.intern(worst.get("verdict", result["verdict"])), sys.intern(worst["probe"])
    return Failure(verdict, probe, needs, str(worst["message"]), str(worst["replay"]))
