"""Has the runtime run each launch that an extension announces, and keeps what stops one until the call has ended.

An exception cannot cross the extension's own code, where a `catch` or an `except` could hide it.
"""

import ast
import ctypes
import functools
import gc
import json
import linecache
import math
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any

import torch

from kernvet.backends import attempts, blanks, launches, meter, origins
from kernvet.backends.cuda import hosts, sample, toolkit
from kernvet.backends.cuda.sample import TICKS_PER_UNIT, Report
from kernvet.core import aborts
from kernvet.core.case import Emulation
from kernvet.core.targets import TARGETS
from kernvet.tensors.transport import is_plain

LAUNCH_WORK = 5e-4
REPLAY_LIMITS = 4  # the work of all a call's tests of conflicts, in limits
PLACE = re.compile(r"<0x([0-9a-f]+)>")
LONGEST_QUOTE = 100
TENSORS = (torch.Tensor, torch.nn.Parameter)
STOPS = {
    "bounds": aborts.OutOfBounds,
    "fault": aborts.KernelFault,
    "deadlock": aborts.Deadlock,
    "lacking": aborts.NotEmulated,
}


class LaunchError(RuntimeError):
    """A GPU would not run the launch, and would tell only code that asks."""


class Answer(IntEnum):
    RAN = 0
    REJECTED = 1
    STOPPED = 2
    STOPPED_QUIETLY = 3  # where nothing would catch a C++ exception


class HostAccess(ctypes.Structure):
    _fields_ = (("place", ctypes.c_void_p), ("is_of_an_argument", ctypes.c_bool))


@dataclass
class Call:
    stop: BaseException | None = None
    rejection: LaunchError | None = None


@dataclass
class State:
    libraries: dict[Path, bool] = field(default_factory=dict)  # with whether each catches C++ exceptions
    calls: list[Call] = field(default_factory=list)
    inquired: set[object] = field(default_factory=set)  # the launches whose conflicts were looked for


_state = State()


def connect(library: Path, catches: bool) -> None:
    """Before it is loaded."""
    _runtime()
    _state.libraries[library] = catches


@functools.cache
def _runtime() -> Any:
    """It holds the interpreter's lock, so one launch runs at a time."""
    runtime: Any = ctypes.PyDLL(str(toolkit.runtime() / toolkit.LIBRARY))
    pointer, size, real, text = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_double, ctypes.c_char_p
    for name, result, *arguments in [
        ("reset", HostAccess, size),
        ("lend", None, pointer, size),
        ("run", text, real, real, ctypes.c_bool),
        ("arguments", text),
        ("repeat", None, pointer, pointer, size),
        ("sample", text, ctypes.c_uint64, real),
    ]:
        function = getattr(runtime, f"kernvet_{name}")
        function.restype, function.argtypes = result, arguments
    runtime.hooks = (
        ctypes.PYFUNCTYPE(ctypes.c_int, text)(_announced),
        ctypes.PYFUNCTYPE(ctypes.c_bool, pointer)(_locate),
    )
    runtime.kernvet_connect(*runtime.hooks)
    return runtime


@contextmanager
def observed(emulation: Emulation) -> Iterator[None]:
    _state.calls.append(call := Call())
    _reset(emulation.target)
    try:
        yield
    except Exception as error:
        if found := call.stop or call.rejection:
            raise found.with_traceback(error.__traceback__) from None
        raise
    finally:
        _state.calls.pop()
        host_access = _reset(None)
    if found := call.stop or call.rejection:
        raise found
    if host_access.place:
        _doubt_host(host_access, meter.current())


def _reset(target: str | None) -> HostAccess:
    return _runtime().kernvet_reset(TARGETS.get(target or "", 0)) if _state.libraries else HostAccess()


def _doubt_host(access: HostAccess, seen: meter.Meter) -> None:
    """Which tensors would be on the CPU is not known here. An argument hardly is, nor are all where no kernel runs."""
    line = _line_at(access.place)
    told = f"the host's code touches a tensor's memory at {line}, which would crash if that is on the GPU"
    if access.is_of_an_argument:
        raise aborts.NotEmulated(f"{told}, as an argument would be")
    if not seen.launches and attempts.current().run is not attempts.Run.SETUP:
        raise aborts.NotEmulated(f"{told}, and launches no kernel")
    meter.note(seen.unchecked, told)


def _announced(text: bytes) -> int:
    call, launch = _state.calls[-1] if _state.calls else Call(), json.loads(text)
    if call.stop is None:
        try:
            with launches.profiled(None), meter.current().on_launch():
                _run(launch)
        except LaunchError as error:
            call.rejection = call.rejection or error
            return Answer.REJECTED if _state.calls else Answer.STOPPED
        except BaseException as error:
            call.stop = error
        else:
            if call.rejection and launch["after_a_check"]:  # the code has asked, and launched another in its place
                meter.note(meter.current().undefined, str(call.rejection))
                call.rejection = None
            return Answer.RAN
    return Answer.STOPPED if all(_state.libraries.values()) else Answer.STOPPED_QUIETLY


def _run(launch: Report) -> None:
    seen, name, grid = meter.current(), launch["name"], tuple(launch["grid"])
    seen.is_cuda = True
    if launch["is_rejected"]:
        return _conclude(json.loads(_runtime().kernvet_run(0, 0, False)), 0)
    seen.launches.append((name, grid))
    if visit := blanks.current():
        _conclude(sample.execute_some(_runtime(), launch, visit), 0)
    else:
        limit, seen.work = math.inf if seen.limit is None else seen.limit, seen.work + LAUNCH_WORK
        for_tests = max(REPLAY_LIMITS * limit - seen.replayed, LAUNCH_WORK) if _is_inquired(launch, seen) else 0
        allowed = (limit - seen.work) * TICKS_PER_UNIT
        report = json.loads(_runtime().kernvet_run(allowed, for_tests * TICKS_PER_UNIT, seen.unlucky))
        before, seen.work = seen.work, seen.work + report["spent"] / TICKS_PER_UNIT
        _note(report, name, seen)
        _conclude(report, before)
        hosts.touched(name, [region["base"] for region in report["regions"]])
    attempts.current().launched(name)


def _is_inquired(launch: Report, seen: meter.Meter) -> bool:
    """Outside the probe for races, once: a conflict is then named if the problem's own inputs fail."""
    if attempts.current().run is not attempts.Run.GIVEN or launch["kernel"] in _state.inquired:
        return seen.unlucky
    _state.inquired.add(launch["kernel"])
    return True


def _note(report: Report, name: str, seen: meter.Meter) -> None:
    seen.replayed += report["tested"] / TICKS_PER_UNIT
    seen.float_atomics |= bool(report["float_atomics"])
    if report["unchecked"] and seen.unlucky:
        meter.note(seen.unchecked, f"{name} was not fully checked for races: {_located(report['unchecked'])}")
    for said, text in ((seen.raced, report["raced"]), (seen.undefined, report["undefined"])):
        if text and not said:
            said.append(_located(text))


def _conclude(report: Report, before: float) -> None:
    if report["ending"] == "budget":
        raise aborts.OverBudget(before + report["projected"] / TICKS_PER_UNIT, _located(report["stuck_at"]) or None)
    if report["ending"]:
        raise STOPS.get(report["ending"], LaunchError)(_located(report["message"]))


# Places in an extension's code


def _located(message: str) -> str:
    """A line is quoted only where it is first named."""
    told = PLACE.sub(lambda found: _line_at(int(found[1], 16)), message)
    return re.sub(r"(( \S+:\d+) \(`.*?`\))(.*)\1", r"\1\3\2", told)


@functools.cache
def _line_at(address: int) -> str:
    """`cuda.cu:12 (`its code`)`. What was inlined from a header is named by the user's line that called it."""
    told = (ctypes.c_size_t * 4)()  # a Dl_info: the library's path, and then its base
    if not ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), told):
        return "an unknown line"
    library, frames = os.fsdecode(ctypes.string_at(told[0])), ""
    with suppress(OSError):
        frames = toolkit.run(["addr2line", "-i", "-e", library, hex(address - told[1] - 1)], Path("/")).stdout
    for path, line in re.findall(r"^(/.*):([1-9]\d*)", frames, re.MULTILINE):
        if not re.search(r"/include/(kernvet|cub|c10|ATen|torch|c\+\+)/|/backends/cuda/include/|<kernvet>", path):
            code = " ".join(linecache.getline(path, int(line)).split())[:LONGEST_QUOTE]
            return f"{os.path.basename(path)}:{line}" + f" (`{code}`)" * bool(code)
    return "an unknown line"


def _locate(address: int | None) -> bool:
    """Lends the tensor at an address that a kernel was not given, if Python code may have passed it as a number."""
    users = {
        f.f_code.co_filename for f, _ in traceback.walk_stack(sys._getframe()) if origins.owner(f) is origins.Owner.USER
    }
    if not address or not any(_takes_addresses("".join(linecache.getlines(path))) for path in users):
        return False
    with torch._C.DisableTorchFunction():
        for storage in (
            held.untyped_storage() for held in gc.get_objects() if type(held) in TENSORS and is_plain(held)
        ):
            if 0 <= address - storage.data_ptr() < storage.nbytes():
                _runtime().kernvet_lend(storage.data_ptr(), storage.nbytes())
                return True
    return False


@functools.cache
def _takes_addresses(text: str) -> bool:
    with suppress(SyntaxError, ValueError):
        return any(isinstance(node, ast.Attribute) and node.attr == "data_ptr" for node in ast.walk(ast.parse(text)))
    return False
