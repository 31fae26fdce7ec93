"""Starts a program of ours under bubblewrap, and tells whether this machine allows that."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache
from typing import Any

from kernvet.core.caches import cache_home
from kernvet.core.codec import Blob
from kernvet.core.result import BadInput, Remedy
from kernvet.process.forks import python
from kernvet.process.sandbox import installed, linux
from kernvet.process.sandbox.installed import Layout
from kernvet.process.sandbox.rooms import ROOMS, Shared

ISOLATION = (
    "--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup-try --hostname localhost "
    "--as-pid-1 "  # so that the kernel ends every worker with the server
    "--cap-add ALL "  # within these namespaces only; a worker drops them
    f"--proc /proc --tmpfs /tmp --tmpfs {ROOMS} --chdir /"
)
REHEARSAL_SECONDS = 60.0  # it imports no torch, so only one that is stuck takes this long
ADVICE = "It needs user namespaces, which a container or a security policy may forbid: see docs/sandbox.md."


def shared_for(device: str, readable: Sequence[str]) -> Shared:
    for path in readable:
        if not os.path.exists(path):
            raise BadInput(f"--sandbox-read {path}: no such file or folder.")
    layout = Layout.of([*installed.paths(device), *readable])
    if whole := [place for place in ("/tmp", "/dev", "/proc") if layout.holds(place)]:
        raise BadInput(f"--sandbox cannot show all of {whole[0]}, since it has its own. Name a folder below it.")
    return Shared(layout, installed.nodes(device), os.path.realpath(cache_home()))


def start(
    function: str, words: Sequence[str], shared: Shared, env: Mapping[str, str], passed: Sequence[int], **more: Any
) -> "subprocess.Popen[bytes]":
    """Runs a function of `service`, which is given `shared` and then the words."""
    rules = Blob()
    os.pwrite(rules.descriptor, linux.program(os.uname().machine), 0)
    command = [_program(), *ISOLATION.split(), "--seccomp", str(rules.descriptor), *_mounts(shared)]
    # As arguments, or a setting such as LD_PRELOAD would apply to bubblewrap itself.
    command += [word for setting in env.items() for word in ("--setenv", *setting)]
    command += python("kernvet.process.sandbox.service", json.dumps(asdict(shared)), *words, function=function)
    quiet: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    return subprocess.Popen(
        command, env={}, pass_fds=[*passed, rules.descriptor], start_new_session=True, **quiet, **more
    )


def _mounts(shared: Shared) -> list[str]:
    layout = shared.layout
    words = [word for folder in layout.folders for word in ("--dir", folder)]
    words += [word for link, target in layout.links.items() for word in ("--symlink", target, link)]
    words += [word for place in layout.places for word in ("--ro-bind", place, place)]
    return words + [word for node in shared.nodes for word in ("--dev-bind", node, node)]


def _program() -> str:
    if sys.platform != "linux" or os.uname().machine not in linux.MACHINES:
        raise BadInput(f"--sandbox needs Linux on {' or '.join(linux.MACHINES)}.")
    if (found := shutil.which("bwrap")) is None:
        raise BadInput("--sandbox needs bubblewrap, and bwrap is not on the PATH. Install it: apt install bubblewrap.")
    return found


def require(readable: Sequence[str] = ()) -> None:
    """Raises BadInput unless a worker can be confined here."""
    _rehearse(_program(), tuple(readable))


@cache
def _rehearse(program: str, readable: tuple[str, ...]) -> None:
    """Every step, but without torch, so that a run is refused before it has begun."""
    shared, env = shared_for("cpu", readable), installed.environment(os.environ)
    try:
        with start("rehearse", [], shared, env, [], stderr=subprocess.PIPE) as process:
            try:
                said = process.communicate(timeout=REHEARSAL_SECONDS)[1].decode(errors="replace")
            finally:
                process.kill()
    except (OSError, subprocess.TimeoutExpired) as error:
        why = getattr(error, "strerror", "it does not end")
        raise BadInput(f"--sandbox cannot run {program}: {why}.", remedy=Remedy.DOCTOR) from None
    if process.returncode:
        reason = said.strip().rpartition("\n")[2].rstrip(".") or f"{program} ended with status {process.returncode}"
        raise BadInput(f"--sandbox does not work here: {reason}. {ADVICE}", remedy=Remedy.DOCTOR)
