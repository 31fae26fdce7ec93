"""Which mechanism confines a worker on this machine, and how the sandbox's server is started under each."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from kernvet.core.caches import cache_folder, cache_home
from kernvet.core.codec import Blob
from kernvet.core.result import BadInput, Remedy
from kernvet.process.forks import python
from kernvet.process.sandbox import installed, landlock, seccomp
from kernvet.process.sandbox.installed import Layout
from kernvet.process.sandbox.namespaces import ROOMS
from kernvet.process.sandbox.rooms import remove
from kernvet.process.sandbox.view import Shared

BUBBLEWRAP, LANDLOCK = "bubblewrap", "landlock"
ISOLATION = (
    "--unshare-user --unshare-pid --unshare-net --unshare-ipc --unshare-uts --unshare-cgroup-try --hostname localhost "
    "--as-pid-1 "  # so that the kernel ends every worker with the server
    "--cap-add ALL "  # within these namespaces only; a worker drops them
    f"--proc /proc --tmpfs /tmp --dir {installed.HOME} --tmpfs {ROOMS} --chdir /"
)
REHEARSAL_SECONDS = 60.0  # it imports no torch, so only one that is stuck takes this long
ADVICE = "--no-sandbox, or sandbox=False, runs them with your own rights"


@dataclass(frozen=True)
class Mechanism:
    bwrap: str = ""  # the program
    landlock: int = 0  # or the version of the kernel's interface
    why: str = ""  # not bubblewrap

    @property
    def name(self) -> str:
        return LANDLOCK if self.landlock else BUBBLEWRAP

    def shared(self, device: str, readable: Sequence[str]) -> Shared:
        for path in readable:
            if not os.path.exists(path):
                raise BadInput(f"--sandbox-read {path}: no such file or folder.")
        layout = Layout.of([*installed.paths(device), seeds_folder(), *readable])
        if whole := [place for place in ("/tmp", "/dev", "/proc") if layout.holds(place)]:
            raise BadInput(f"The sandbox cannot show all of {whole[0]}, since it has its own. Name a folder below it.")
        return Shared(layout, installed.nodes(device), _folder(cache_home(), "confined"), self.landlock)

    def start(
        self,
        function: str,
        words: Sequence[str],
        shared: Shared,
        env: Mapping[str, str],
        passed: Sequence[int],
        **more: Any,
    ) -> "subprocess.Popen[bytes]":
        """Runs a function of `service`, which is given `shared` and then the words."""
        command = python("kernvet.process.sandbox.service", json.dumps(asdict(shared)), *words, function=function)
        more |= {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "start_new_session": True}
        if self.landlock:
            homeless = installed.at_home("/nonexistent") | {"TMPDIR": tempfile.gettempdir()}  # each worker gets its own
            return subprocess.Popen(command, env={**env, **homeless}, pass_fds=passed, **more)
        rules = Blob()
        os.pwrite(rules.descriptor, seccomp.for_namespaces(), 0)
        outer = [self.bwrap, *ISOLATION.split(), "--seccomp", str(rules.descriptor), *_mounts(shared)]
        # As arguments, or a setting such as LD_PRELOAD would apply to bubblewrap itself.
        outer += [word for setting in env.items() for word in ("--setenv", *setting)]
        return subprocess.Popen([*outer, *command], env={}, pass_fds=[*passed, rules.descriptor], **more)


def seeds_folder() -> str:
    return _folder(cache_home(), "seeds")


def _folder(home: Path, name: str) -> str:
    os.makedirs(folder := _chosen(home, name), exist_ok=True)
    return folder


@cache
def _chosen(home: Path, name: str) -> str:
    """Where the cache cannot be written, the same temporary folder for as long as this process lives."""
    if not (folder := cache_folder(name)).is_relative_to(home):
        atexit.register(remove, str(folder))
    return os.path.realpath(folder)


def _mounts(shared: Shared) -> list[str]:
    layout = shared.layout
    words = [word for folder in layout.folders for word in ("--dir", folder)]
    words += [word for link, target in layout.links.items() for word in ("--symlink", target, link)]
    words += [word for place in layout.places for word in ("--ro-bind", place, place)]
    words += [word for node in shared.nodes for word in ("--dev-bind", node, node)]
    return [*words, "--bind", shared.store, shared.store]


def require(readable: Sequence[str] = ()) -> Mechanism:
    """The strongest that works here. Raises BadInput if none does."""
    if sys.platform != "linux" or os.uname().machine not in seccomp.MACHINES:
        raise BadInput(f"Candidates can be confined only on Linux, on {' or '.join(seccomp.MACHINES)}. {ADVICE}.")
    bwrap = shutil.which("bwrap")
    if not (why := _fault(Mechanism(bwrap), tuple(readable)) if bwrap else "bwrap is not on the PATH"):
        return Mechanism(str(bwrap))
    try:
        fault = _fault(weaker := Mechanism(landlock=landlock.version(), why=why), tuple(readable))
    except OSError:
        fault = "this kernel or container does not offer it"
    if fault:
        told = f"Candidates cannot be confined here, by bubblewrap ({why}) or by Landlock ({fault})"
        raise BadInput(f"{told}. {ADVICE}.", remedy=Remedy.DOCTOR)
    return weaker


@cache
def _fault(mechanism: Mechanism, readable: tuple[str, ...]) -> str:
    """Every step is rehearsed, but without torch, so that a run is refused before it has begun."""
    shared, env = mechanism.shared("cpu", readable), installed.environment(os.environ)
    try:
        with mechanism.start("rehearse", [], shared, env, [], stderr=subprocess.PIPE) as process:
            try:
                said = process.communicate(timeout=REHEARSAL_SECONDS)[1].decode(errors="replace")
            finally:
                process.kill()
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"it cannot be run: {getattr(error, 'strerror', 'it does not end')}"
    if not process.returncode:
        return ""
    return said.strip().rpartition("\n")[2].rstrip(".") or f"it ended with status {process.returncode}"
