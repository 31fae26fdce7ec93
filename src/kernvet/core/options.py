"""What the user chose for a check: the options, how each door spells them, and the one place that vets them."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kernvet.core.result import PRECISIONS, BadInput, Code
from kernvet.core.targets import TARGETS

TIMEOUT = 60.0
COMPILE_TIMEOUT = 600.0  # a cold C++ extension takes about a minute, and a large torch.compile several
MEMORY = 8.0  # GiB: four times the largest tensor that is judged on a CPU, unless half of the machine is less
BUDGET_SECONDS = 3.0
EAGER, COMPILE = "eager", "compile"
LIMITS = ("train", "eval", "autocast", "dtypes", "empty", "second-backward", "arguments", "large")
DEMANDED_BY = {
    "limits": "require",
    "gradients": "backward",
    "graph": "graph",
    "nonfinite": "nonfinite",
    "compile": "target",
    "repeat": "deterministic",
    "work": "require_kernel",
}


@dataclass(frozen=True)
class Schedule:
    """Of a timing."""

    baseline: str = EAGER  # or COMPILE, or the path of another candidate
    cache: str | None = None  # "cold" or "warm"; by default, cold on an accelerator and warm on a CPU
    budget: float = BUDGET_SECONDS
    warmup: int | None = None  # calls of each side
    calls: int | None = None  # of each side, in place of sampling until the interval is narrow

    @property
    def against_reference(self) -> bool:
        return self.baseline in (EAGER, COMPILE)


@dataclass(frozen=True)
class Options:
    """A record's header holds these, under the same names."""

    device: str = "auto"
    precision: str | None = None
    atol: float | None = None
    rtol: float | None = None
    timeout: float = TIMEOUT
    compile_timeout: float = COMPILE_TIMEOUT
    memory_limit: float | None = None  # GiB
    timing: bool = True
    plan: Schedule = field(default_factory=Schedule)
    require_kernel: bool = False
    probes: tuple[str, ...] = ()  # if any are named, only these run, after `given` and `random`
    skip: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    require: tuple[str, ...] = ()  # the limits that are failures
    backward: bool = False
    graph: bool = False
    deterministic: bool = False
    nonfinite: bool = False
    target: str | None = None
    repeat: int | None = None
    first_failure: bool = False
    save: str | None = None
    sandbox: bool = False
    sandbox_read: tuple[str, ...] = ()  # further files and folders that it shows

    def demanding(self, probe: str) -> str | None:
        """The option that is set and needs this probe."""
        return DEMANDED_BY[probe] if probe in DEMANDED_BY and getattr(self, DEMANDED_BY[probe]) else None

    def asks_for(self, probe: str) -> bool:
        return probe in self.probes or self.demanding(probe) is not None

    def turns_off(self, probe: str) -> Code | None:
        if probe in self.skip:
            return Code.SKIP
        return None if not self.probes or probe in ("given", "random") or self.asks_for(probe) else Code.PROBE

    def holds_to(self, probe: str) -> bool:
        """Whether other probes' cases may borrow from this one, as `gradients` does from `sizes`."""
        return probe not in self.allow and probe not in self.skip

    @property
    def watches_memory(self) -> bool:
        """Whether every case is held to what the `memory` probe asks of inputs."""
        return self.holds_to("memory") and not self.turns_off("memory")

    @property
    def tolerances(self) -> tuple[float, float] | None:
        return None if self.atol is None and self.rtol is None else (self.atol or 0.0, self.rtol or 0.0)

    @property
    def sandbox_flags(self) -> list[str]:
        return ["--sandbox", *(f"--sandbox-read={path}" for path in self.sandbox_read)] if self.sandbox else []


# How a message names an option


class Spell(Protocol):
    def __call__(self, option: str, value: str = "") -> str: ...


def as_flag(option: str, value: str = "") -> str:
    return f"--{'probe' if option == 'probes' else option.replace('_', '-')} {value}".rstrip()


def as_keyword(option: str, value: str = "") -> str:
    return f'{option}="{value}"' if value else f"{option}={'True' * (DEFAULTS.get(option) is False)}"


def in_a_call(option: str, value: str = "") -> str:
    """`kv.verify` takes the mode from the module, and has no target."""
    return {"mode": f".{value}()", "target": "kernvet check --target"}.get(option) or as_keyword(option, value)


# From what a user wrote

OF_TIMING = ("baseline", "cache", "budget")
DEFAULTS = {name: value for name, value in vars(Options()).items() if name != "plan"}
DEFAULTS |= {name: getattr(Schedule(), name) for name in OF_TIMING}
CHOICES = {"precision": PRECISIONS, "target": tuple(TARGETS), "cache": ("cold", "warm")}
POSITIVE, TOLERANCES = ("timeout", "compile_timeout", "memory_limit", "budget"), ("atol", "rtol")
BARRED = {"probes": (), "skip": ("given",), "allow": ("given", "timing", "limits")}  # every verdict rests on `given`


def options_of(values: Mapping[str, Any], spell: Spell, probes: Sequence[str]) -> Options:
    """`values` are under the names in DEFAULTS, and `probes` are those that this door has. Raises BadInput."""
    vetted = {name: _vetted(name, value, spell, probes) for name, value in values.items() if value is not None}
    plan = Schedule(**{name: vetted.pop(name) for name in OF_TIMING if name in vetted})
    options = Options(**vetted, plan=plan)
    for probe in options.skip:
        if options.asks_for(probe):
            asking = options.demanding(probe) or "probes"
            raise BadInput(f"{spell('skip')} turns off {probe}, which {spell(asking)} asks for.")
    if not (plan.against_reference or os.path.isfile(plan.baseline)):
        raise BadInput(f"{spell('baseline')} takes {EAGER}, {COMPILE} or a candidate. {plan.baseline}: no such file.")
    if options.sandbox_read and not options.sandbox:
        raise BadInput(f"{spell('sandbox_read')} needs {spell('sandbox')}.")
    return options


def _vetted(name: str, value: Any, spell: Spell, probes: Sequence[str]) -> Any:
    if name in BARRED:
        return among(spell(name), value, [probe for probe in probes if probe not in BARRED[name]])
    if name == "require":
        return among(spell(name), value, LIMITS)
    if name == "sandbox_read":
        return tuple(map(os.fsdecode, [value] if isinstance(value, str | bytes | os.PathLike) else value))
    if name in ("save", "baseline"):
        return os.fsdecode(value)
    if name in CHOICES:
        return among(spell(name), [value], CHOICES[name])[0]
    if name in (*POSITIVE, *TOLERANCES):
        if not (isinstance(value, int | float) and 0 <= value < math.inf and (value or name in TOLERANCES)):
            least = "from" if name in TOLERANCES else "above"
            raise BadInput(f"{spell(name)} takes a finite number {least} 0, not {value!r}.")
        return float(value)
    if name == "repeat":
        return count(spell(name), value, least=2)
    return str(value) if name == "device" else bool(value)


def among(option: str, given: str | Iterable[str], known: Sequence[str]) -> tuple[str, ...]:
    names = tuple(filter(None, map(str.strip, given.split(",")))) if isinstance(given, str) else tuple(given)
    if unknown := [name for name in names if name not in known]:
        raise BadInput(f"{option} does not take {unknown[0]!r}. Choose from {', '.join(known)}.")
    return names


def count(option: str, value: Any, least: int, most: float = math.inf) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        raise BadInput(f"{option} takes a whole number from {least}{f' to {most}' * (most < math.inf)}, not {value!r}.")
    return value
