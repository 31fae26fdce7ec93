"""torch, the device and Triton, as a process of their own finds them."""

import json
import os
import re
import subprocess
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from kernvet.judge.doctor.found import Ability
from kernvet.runtime.launching import python
from kernvet.runtime.reaping import kill_trees

SECONDS = 120.0  # a first import of torch from a network's file system can take a minute
OLDEST = {"torch": (2, 11), "triton": (3, 6)}
DRIVERS = {"/dev/nvidiactl": "CUDA", "/dev/kfd": "ROCm"}
HIDING = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
ON_THE_CPU = "Until then, torch, C++ and Triton kernels are judged on the CPU."

Facts = dict[str, Any]


def inventory(device: str, folder: Path) -> dict[str, Facts]:
    """By step. Those that did not end have an `error`."""
    (told := folder / "inventory.jsonl").touch()
    ending = _run(python("kernvet.runtime.inventory", str(told), device))
    lines = told.read_text().split("\n")[:-1]
    return defaultdict(lambda: {"error": ending}, map(json.loads, lines))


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
    if facts.get("missing"):
        return Ability(name, False, "not installed", install)
    if "error" in facts:
        again = f"See it with `python -c 'import {name}'`, and install it again."
        return Ability(name, False, f"cannot be imported: {facts['error']}", again)
    if tuple(map(int, re.findall(r"\d+", facts["version"])[:2])) < OLDEST[name]:
        return Ability(name, False, f"{facts['version']} is older than {oldest}, the oldest supported", install)
    return Ability(name, True, f"{facts['version']}; {oldest} and later are supported")


def accelerator(facts: Facts, asked: str) -> Ability:
    if "error" in facts:
        remedy = _why_none(facts["build"])[1] if "build" in facts else "Check its driver, or use --device cpu."
        return Ability("accelerator", False, facts["error"], remedy)
    if facts["name"] != "cpu":
        untested = "" if facts["tested"] else ". kernvet's support for it has not been tested on a real device"
        return Ability("accelerator", True, f"{facts['name']}: {facts['label']}, of {facts['count']} in all{untested}")
    if asked == "cpu":
        return Ability("accelerator", False, "--device cpu leaves it out", tried=False)
    why, remedy = _why_none(facts["build"])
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
