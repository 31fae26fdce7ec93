"""The executor whose jobs are processes of this machine."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle, islice

from kernvet.judge.batch.executor import Executor, Job, Lost
from kernvet.judge.batch.process import JobProcess
from kernvet.judge.settings import MEMORY, Settings
from kernvet.results import BadInput
from kernvet.runtime.reaping import machine_memory

MOST_ON_A_CPU = 8  # unless --jobs asks for more: each job's torch has a thread for every core
VISIBLE = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")  # where both are set, ROCm heeds the first

Place = tuple[str, dict[str, str]]  # a device, and the environment in which it has that name


def local(settings: Settings, jobs: int | None = None, tasks: int | None = None) -> Executor:
    """Raises BadInput if nothing can be judged here. There are no more jobs than `tasks`, if their number is known."""
    folder, environment = os.getcwd(), dict(os.environ)
    several = settings.device != "cpu" and ":" not in settings.device  # then one dead device must not stop the count
    first = JobProcess(settings, folder, environment, judges=not several)
    try:
        first.start()
    except BaseException as error:
        first.close()
        raise (BadInput(f"kernvet cannot start: {error}.") if isinstance(error, Lost) else error) from None
    device = first.census["device"]
    chosen = places(device, first.census["count"], jobs, environment)[:tasks]
    warm = [first]
    if several and device != "cpu":
        warm.pop().close()

    def job(place: Place) -> Job:
        try:
            return warm.pop()
        except IndexError:
            return JobProcess(replace(settings, device=place[0]), folder, place[1])

    builder = partial(JobProcess, replace(settings, device=chosen[0][0]), folder, chosen[0][1], judges=False)
    spare = 0 if settings.sandbox else max(1, _room() - len(chosen))  # a sandbox shares nothing that it builds
    return Executor([partial(job, place) for place in chosen], [builder] * spare, first.close, device)


def places(device: str, count: int, jobs: int | None, environment: Mapping[str, str]) -> list[Place]:
    """One for each job. `count` devices are of this kind, and the jobs go round them."""
    if device == "cpu" or ":" in device or count <= 1:
        devices = [(device, dict(environment))]
    elif device == "cuda":  # each job sees only its own, since files name "cuda:0"
        variable = next((name for name in VISIBLE if name in environment), VISIBLE[-1])
        names = environment[variable].split(",") if variable in environment else map(str, range(count))
        devices = [(device, {**environment, variable: name.strip()}) for name in islice(names, count)]
    else:
        devices = [(f"{device}:{number}", dict(environment)) for number in range(count)]
    return list(islice(cycle(devices), jobs or (_room() if device == "cpu" else len(devices))))


def _room() -> int:
    """For how many busy processes of a candidate's the machine has cores and memory."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, int(machine_memory() / 2**30 / MEMORY), MOST_ON_A_CPU))
