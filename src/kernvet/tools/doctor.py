"""`kernvet doctor`: tries each ability of this machine, unless another that it needs is lacking."""

import json
import os
import platform
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

import psutil

from kernvet.backends import toolchains
from kernvet.core import __version__
from kernvet.core.caches import cache_home
from kernvet.core.result import BadInput, Verdict
from kernvet.judge.check import check
from kernvet.judge.session import Session
from kernvet.judge.task import Task
from kernvet.problems.pair import Pair, Problem
from kernvet.process.forks import python
from kernvet.process.sandbox import mechanisms
from kernvet.process.tree import kill_trees, machine_memory
from kernvet.tools.inventory import Facts

JUDGING = "judging"  # the ability without which there are no verdicts
MODEL = "import torch\n{}\n\nclass {}(torch.nn.Module):\n    def forward(self, x):\n        return {}\n"
PROBLEM = MODEL.format("def get_inputs():\n    return [torch.randn(16)]", "Model", "2 * x")
TRITON = """
import triton
import triton.language as tl

@triton.jit
def twice(x, y):
    tl.store(y + tl.arange(0, 16), 2 * tl.load(x + tl.arange(0, 16)))

def launch(x):
    y = torch.empty_like(x)
    twice[(1,)](x, y)
    return y
"""
# Without torch's headers, which take a minute to compile.
EXTENSION = """
from torch.utils.cpp_extension import load_inline

MODULE = '''#include <Python.h>
extern "C" long two();
static PyObject *call(PyObject *, PyObject *) { return PyLong_FromLong(two()); }
static PyMethodDef methods[] = {{"two", call, METH_NOARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "doctor", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_doctor() { return PyModule_Create(&definition); }'''
built = load_inline("doctor", %s, no_implicit_headers=True)
"""
CPP = EXTENSION % """[MODULE, 'extern "C" long two() { return 2; }']"""
KERNEL = """#include <cuda_runtime.h>
__global__ void idle() {}
extern "C" long two() { idle<<<1, 1>>>(); return cudaGetLastError() == cudaSuccess ? 2 : 0; }"""
CUDA = EXTENSION % f"[MODULE], [{KERNEL!r}]"
SECONDS = 120.0  # a first import of torch from a network's file system can take a minute
OLDEST = {"torch": (2, 11), "triton": (3, 6)}
DRIVERS = {"/dev/nvidiactl": "CUDA", "/dev/kfd": "ROCm"}
HIDING = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
ON_THE_CPU = "Until then, torch, C++, CUDA and Triton kernels are judged on the CPU."

KINDS = ("triton", "c++", "cuda", "compile", "graphs")


# What the doctor finds, as plain data.


@dataclass(frozen=True)
class Ability:
    name: str
    ok: bool
    summary: str
    remedy: str | None = None
    tried: bool = True  # else it was told from what is installed, or from another ability


@dataclass(frozen=True)
class Machine:
    kernvet: str
    python: str
    system: str
    cores: int
    memory_bytes: int
    abilities: tuple[Ability, ...]

    @property
    def can_judge(self) -> bool:
        return any(ability.ok for ability in self.abilities if ability.name == JUDGING)


# Judges a right candidate of each kind, as `check` would judge a user's.


@dataclass(frozen=True)
class Sample:
    top: str
    forward: str
    remedy: str
    probe: str = "given"


SAMPLES = {
    JUDGING: Sample("", "x + x", "Install torch and kernvet again, in a new environment."),
    "triton": Sample(
        TRITON,
        "launch(x)",
        "Install the Triton that goes with this torch. On a GPU it also needs a C compiler and Python's headers.",
        "compile",
    ),
    "c++": Sample(
        CPP, "built.two() * x", "It needs a compiler, Python's headers and ninja: apt install g++ python3-dev"
    ),
    "cuda": Sample(CUDA, "built.two() * x", "Install the toolkit that this torch was built for, and set CUDA_HOME."),
    "graphs": Sample("", "x + x", "Leave out --graph.", "graph"),
}


def try_candidate(session: Session, folder: Path, name: str, summary: str) -> Ability:
    """`summary` is what a pass means."""
    sample, problem, candidate = SAMPLES[name], folder / "problem.py", folder / f"{name}_sample.py"
    problem.write_text(PROBLEM)
    candidate.write_text(MODEL.format(sample.top, "ModelNew", sample.forward))
    task = Task(Pair(Problem(str(problem)), str(candidate)), session.options)
    try:
        result = check(session, task.using(probes=(sample.probe,), first_failure=True))
    except BadInput as error:
        return Ability(name, False, str(error), sample.remedy)
    if result.verdict is Verdict.PASS:
        return Ability(name, True, summary)
    why = f"a right kernel is {result.verdict}: {result.findings[0].message}" if result.findings else result.reason
    return Ability(name, False, why or result.verdict, sample.remedy)


# torch, the device and Triton, as a process of their own finds them.


def inventory(device: str, folder: Path) -> dict[str, Facts]:
    """By step. Those that did not end have an `error`."""
    (told := folder / "inventory.jsonl").touch()
    ending = _run(python("kernvet.tools.inventory", str(told), device))
    lines = told.read_text().split("\n")[:-1]
    return defaultdict(lambda: Facts(ending), {step: Facts(**facts) for step, facts in map(json.loads, lines)})


def _run(command: list[str]) -> str:
    null = subprocess.DEVNULL
    process = subprocess.Popen(command, stdin=null, stdout=null, stderr=null, start_new_session=True)
    try:
        status = process.wait(SECONDS)
        return f"the process that tried it ended with {f'signal {-status}' if status < 0 else f'status {status}'}"
    except subprocess.TimeoutExpired:
        return f"the process that tried it was still running after {SECONDS:g} s"
    finally:
        if process.poll() is None:
            kill_trees([psutil.Process(process.pid)])
            with suppress(subprocess.TimeoutExpired):  # nothing ends a process that is stuck in a driver
                process.wait(1)


def package(name: str, facts: Facts) -> Ability:
    oldest = ".".join(map(str, OLDEST[name]))
    install = f"pip install '{name}>={oldest}'"
    if facts.error is not None:
        again = f"See it with `python -c 'import {name}'`, and install it again."
        return Ability(name, False, f"cannot be imported: {facts.error}", again)
    if facts.version is None:
        return Ability(name, False, "not installed", install)
    if tuple(map(int, re.findall(r"\d+", facts.version)[:2])) < OLDEST[name]:
        return Ability(name, False, f"{facts.version} is older than {oldest}, the oldest supported", install)
    return Ability(name, True, f"{facts.version}; {oldest} and later are supported")


def accelerator(facts: Facts, asked: str) -> Ability:
    if facts.error is not None:
        remedy = _why_none(facts.build)[1] if facts.absent else "Check its driver, or use --device cpu."
        return Ability("accelerator", False, facts.error, remedy)
    if facts.name != "cpu":
        untested = "" if facts.tested else ". kernvet's support for it has not been tested on a real device"
        return Ability("accelerator", True, f"{facts.name}: {facts.label}, of {facts.count} in all{untested}")
    if asked == "cpu":
        return Ability("accelerator", False, "--device cpu leaves it out", tried=False)
    why, remedy = _why_none(facts.build)
    return Ability("accelerator", False, why, f"{remedy} {ON_THE_CPU}")


def _why_none(build: str | None) -> tuple[str, str]:
    drivers = [kind for node, kind in DRIVERS.items() if os.path.exists(node)]
    if not drivers:
        needed = "" if build else f", and a build of torch for {' or '.join(DRIVERS.values())}"
        return "this machine shows no GPU", f"It needs a GPU with its driver{needed}."
    if build not in drivers:
        return f"there is a {drivers[0]} driver, but this torch is not built for it", f"Install torch for {drivers[0]}."
    if hiding := [name for name in HIDING if name in os.environ]:
        return f"torch finds no GPU with {hiding[0]}={os.environ[hiding[0]]}", "Unset it, or name a GPU that is there."
    return f"torch finds no GPU behind the {build} driver", "Check that the driver is as new as this torch needs."


def examine(session: Session) -> Machine:
    """A session that has already started keeps its own cache."""
    session.progress("the sandbox")
    others = _sandbox(), _ray(), _cache()
    with _scratch() as folder:
        abilities = (*_of_kernels(session, folder), *others)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    system = f"{platform.system()} {platform.machine()}"
    return Machine(__version__, platform.python_version(), system, cores, machine_memory(), abilities)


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
    facts = inventory(asked := session.device, folder)
    yield (torch := package("torch", facts["torch"]))
    if not torch.ok:
        yield from _lacking("torch", "accelerator", JUDGING, *KINDS)
        return
    yield accelerator(facts["device"], asked)
    if facts["device"].error is not None:
        yield from _lacking("its device", JUDGING, *KINDS)
        return
    triton = package("triton", facts["triton"])
    if facts["triton"].error is not None and facts["device"].name == "cpu":  # there, every session imports it
        remedy = "Mend Triton, or remove it: pip uninstall triton"
        yield from (Ability(JUDGING, False, "a broken Triton stops every check", remedy, tried=False), triton)
        yield from _lacking(JUDGING, *KINDS[1:])
        return
    yield from _trials(session, folder, facts, triton)


def _trials(session: Session, folder: Path, facts: dict[str, Facts], triton: Ability) -> Iterator[Ability]:
    tried, kind = partial(try_candidate, session, folder), facts["device"].name.partition(":")[0]
    yield (judging := tried(JUDGING, f"torch kernels run on {facts['device'].label}"))
    if not judging.ok:
        yield from _lacking(JUDGING, *KINDS)
        return
    if triton.ok:
        how = "are interpreted, so they are judged and not timed" if kind == "cpu" else f"run on {kind}"
        triton = tried("triton", f"{facts['triton'].version}; its kernels {how}")
    yield from (triton, cpp := tried("c++", "extensions build and run"))
    yield from [tried("cuda", "extensions build and run")] if kind == "cuda" else _emulation(kind, cpp)
    yield _compile(cpp if kind == "cpu" else triton)
    yield tried("graphs", "are captured on the GPU" if kind == "cuda" else "are emulated")


def _lacking(need: str, *names: str) -> Iterator[Ability]:
    return (Ability(name, False, f"needs {need}", tried=False) for name in names)


def _emulation(kind: str, cpp: Ability) -> Iterator[Ability]:
    if kind != "cpu" or not cpp.ok:
        yield from _lacking(cpp.name if kind == "cpu" else "an NVIDIA GPU, or --device cpu", "cuda")
    elif obstacle := toolchains.obstacle():
        yield Ability("cuda", False, obstacle, "Install g++, name it in CXX, or judge on a GPU.", tried=False)
    else:
        ready = "its kernels are emulated, so they are judged and not timed; not tried, as set-up takes a minute"
        nvcc = "nvcc is asked about builds" if toolchains.nvcc() else "no nvcc to ask: pip install 'kernvet[cuda]'"
        yield Ability("cuda", True, f"{ready}; {nvcc}", tried=False)


def _compile(backend: Ability) -> Ability:
    ready = f"torch.compile has what it needs ({backend.name}); not tried, as a first build takes up to a minute"
    return Ability("compile", backend.ok, ready if backend.ok else f"needs {backend.name}", tried=False)


def _sandbox() -> Ability:
    try:
        found = mechanisms.require()
    except BadInput as error:
        why, _, remedy = str(error).rpartition(". ")
        return Ability("sandbox", False, why or remedy, remedy if why else None)
    return Ability(
        "sandbox", True, f"{found.name} confines a process" + f"; not bubblewrap: {found.why}" * bool(found.why)
    )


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
