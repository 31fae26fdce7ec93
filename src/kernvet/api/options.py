"""A Judge's keywords, checked as the command line checks its flags."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

from kernvet import probes
from kernvet.core.result import PRECISIONS, BadInput
from kernvet.core.targets import TARGETS
from kernvet.judge.settings import Settings, as_keyword
from kernvet.problems.pair import Problem
from kernvet.timing.plan import Plan

OF_TIMING = ("baseline", "cache", "budget")
DEFAULTS = {name: value for name, value in vars(Settings()).items() if name != "plan"}
DEFAULTS |= {name: getattr(Plan(), name) for name in OF_TIMING}
CHOICES = {"precision": PRECISIONS, "target": tuple(TARGETS), "cache": ("cold", "warm")}
POSITIVE, TOLERANCES = ("timeout", "compile_timeout", "memory_limit", "budget"), ("atol", "rtol")
LISTS, PATHS = ("probes", "skip", "allow"), ("save", "baseline")


def settings_of(options: Mapping[str, Any]) -> Settings:
    if unknown := [name for name in options if name not in DEFAULTS]:
        raise TypeError(
            f"kv.Judge takes no {unknown[0]}=. It takes jobs, ray, seed, mode, math_sdpa, {', '.join(DEFAULTS)}."
        )
    checked = {name: _checked(name, value) for name, value in options.items() if value is not None}
    plan = Plan(**{name: checked.pop(name) for name in OF_TIMING if name in checked})
    return Settings(**checked, plan=plan).vetted(as_keyword)


def _checked(name: str, value: Any) -> Any:
    if name in LISTS:
        return _probes(name, value)
    if name == "sandbox_read":
        return tuple(map(os.fsdecode, [value] if isinstance(value, str | bytes | os.PathLike) else value))
    if name in PATHS:
        return os.fsdecode(value)
    if name in CHOICES and value not in CHOICES[name]:
        raise BadInput(f"{name}= does not take {value!r}. Choose from {', '.join(CHOICES[name])}.")
    if name in (*POSITIVE, *TOLERANCES):
        return _amount(name, value)
    if name == "repeat":
        return count(name, value, least=2)
    return str(value) if name == "device" else bool(value) if isinstance(DEFAULTS[name], bool) else value


def _amount(name: str, value: Any) -> float:
    if not (isinstance(value, int | float) and 0 <= value < math.inf and (value or name in TOLERANCES)):
        raise BadInput(f"{name}= takes a finite number {'from' if name in TOLERANCES else 'above'} 0, not {value!r}.")
    return float(value)


def _probes(option: str, given: str | Iterable[str]) -> tuple[str, ...]:
    names = tuple(name.strip() for name in given.split(",")) if isinstance(given, str) else tuple(given)
    barred = {"skip": ["given"], "allow": ["given", "timing"]}.get(option, [])
    known = [name for name in probes.NAMES if name not in barred]
    if unknown := [name for name in names if name not in known]:
        raise BadInput(f"{option}= does not take {unknown[0]!r}. Choose from {', '.join(known)}.")
    return names


def count(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if not isinstance(value, int) or not least <= value <= most:
        raise BadInput(f"{name}= takes a whole number from {least}{f' to {most}' * (most < math.inf)}, not {value!r}.")
    return value


def problem_of(path: str, seed: Any, mode: str, math_sdpa: bool, constants: Mapping[str, Any]) -> Problem:
    if mode not in ("eval", "train"):
        raise BadInput(f"mode= does not take {mode!r}. Choose from eval, train.")
    if not hasattr(seed, "__index__"):
        raise BadInput(f"seed= takes a whole number, not {seed!r}.")
    return Problem(
        path, int(seed), mode, {str(name): str(value) for name, value in constants.items()}, math_sdpa=bool(math_sdpa)
    )
