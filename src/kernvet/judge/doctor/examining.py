"""Goes through the abilities in order. One is not tried if another that it needs is lacking."""

import os
import platform
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from importlib import metadata
from pathlib import Path

import kernvet
from kernvet.judge.doctor import installed, trials
from kernvet.judge.doctor.found import JUDGING, Ability, Machine
from kernvet.judge.session import Session
from kernvet.results import BadInput
from kernvet.runtime.caches import cache_home
from kernvet.runtime.reaping import machine_memory
from kernvet.runtime.sandbox import bubblewrap

KINDS = ("triton", "c++", "cuda", "compile", "graphs")


def examine(session: Session) -> Machine:
    """A session that has already started keeps its own cache."""
    session.progress("the sandbox")
    others = _sandbox(), _ray(), _cache()
    with _scratch() as folder:
        abilities = (*_of_kernels(session, folder), *others)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    system = f"{platform.system()} {platform.machine()}"
    return Machine(kernvet.__version__, platform.python_version(), system, cores, machine_memory(), abilities)


@contextmanager
def _scratch() -> Iterator[Path]:
    """It is the cache too: an extension that was built once proves nothing about the compiler today."""
    before = os.environ.get("XDG_CACHE_HOME")
    with tempfile.TemporaryDirectory(prefix="kernvet-doctor-", ignore_cleanup_errors=True) as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        try:
            yield Path(folder)
        finally:
            del os.environ["XDG_CACHE_HOME"]
            os.environ.update({} if before is None else {"XDG_CACHE_HOME": before})


def _of_kernels(session: Session, folder: Path) -> Iterator[Ability]:
    session.progress("importing torch and Triton")
    facts = installed.inventory(asked := session.device, folder)
    yield (torch := installed.package("torch", facts["torch"]))
    if not torch.ok:
        yield from _lacking("torch", "accelerator", JUDGING, *KINDS)
        return
    yield installed.accelerator(facts["device"], asked)
    if "error" in facts["device"]:
        yield from _lacking("its device", JUDGING, *KINDS)
        return
    triton = installed.package("triton", facts["triton"])
    if "error" in facts["triton"] and facts["device"]["name"] == "cpu":  # there, every session imports it
        remedy = "Mend Triton, or remove it: pip uninstall triton"
        yield from (Ability(JUDGING, False, "a broken Triton stops every check", remedy, tried=False), triton)
        yield from _lacking(JUDGING, *KINDS[1:])
        return
    yield from _trials(session, folder, facts, triton)


def _trials(session: Session, folder: Path, facts: dict[str, installed.Facts], triton: Ability) -> Iterator[Ability]:
    tried, kind = partial(trials.tried, session, folder), facts["device"]["name"].partition(":")[0]
    yield (judging := tried(JUDGING, f"torch kernels run on {facts['device']['label']}"))
    if not judging.ok:
        yield from _lacking(JUDGING, *KINDS)
        return
    if triton.ok:
        how = "are interpreted, so they are judged and not timed" if kind == "cpu" else f"run on {kind}"
        triton = tried("triton", f"{facts['triton']['version']}; its kernels {how}")
    yield from (triton, cpp := tried("c++", "extensions build and run"))
    yield from [tried("cuda", "extensions build and run")] if kind == "cuda" else _lacking("a GPU", "cuda")
    yield _compile(cpp if kind == "cpu" else triton)
    yield tried("graphs", "are captured on the GPU" if kind == "cuda" else "are emulated")


def _lacking(need: str, *names: str) -> Iterator[Ability]:
    return (Ability(name, False, f"needs {need}", tried=False) for name in names)


def _compile(backend: Ability) -> Ability:
    ready = f"torch.compile has what it needs ({backend.name}); not tried, as a first build takes up to a minute"
    return Ability("compile", backend.ok, ready if backend.ok else f"needs {backend.name}", tried=False)


def _sandbox() -> Ability:
    try:
        bubblewrap.require()
    except BadInput as error:
        why, _, remedy = str(error).rpartition(". ")
        return Ability("sandbox", False, why or remedy, remedy if why else None)
    return Ability("sandbox", True, "--sandbox confines a process")


def _ray() -> Ability:
    try:
        summary = f"{metadata.version('ray')} is installed; no cluster was looked for"
    except metadata.PackageNotFoundError:
        return Ability("ray", False, "not installed; only --ray needs it", "pip install ray", tried=False)
    return Ability("ray", True, summary, tried=False)


def _cache() -> Ability:
    folder = cache_home() / "kernvet"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
    except OSError as error:
        why = f"{folder} cannot be written ({error.strerror}), so nothing is kept between runs"
        return Ability("cache", False, why, "Set XDG_CACHE_HOME to a folder of your own.")
    return Ability("cache", True, f"{folder} can be written")
