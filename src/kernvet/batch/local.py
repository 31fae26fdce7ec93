"""Jobs as processes of this machine: the handle on one, and the executor that starts them."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psutil

from kernvet.backends.census import each_gpu
from kernvet.batch import job as requests
from kernvet.batch.executor import DeviceLost, Executor, Job, Lost, Submission, can_lock
from kernvet.core.caches import cache_folder
from kernvet.core.codec import Garbled, restored
from kernvet.core.options import MEMORY, Options
from kernvet.core.protocol import Reply, Request
from kernvet.core.result import BadInput, Remedy, Result
from kernvet.problems.neighbours import with_paths
from kernvet.problems.pair import Pair
from kernvet.process.channel import Channel
from kernvet.process.descriptors import require_descriptors
from kernvet.process.forks import python
from kernvet.process.service import Answer, asked, understood
from kernvet.process.tree import cores, kill_trees, machine_memory

SHUTDOWN_SECONDS = 15.0  # it first ends its servers, which get five each
MOST_ON_A_CPU = 8  # unless --jobs asks for more: each job's torch has a thread for every core
BUILDERS_A_GPU = 6

Place = tuple[str, dict[str, str]]  # a device, and the environment in which it has that name


# A job's own folder, for files that came as bytes. No result shows that they were here.


class Scratch:
    """With a `folder`, it mirrors another machine's files, and that is where the job works."""

    def __init__(self, root: str, folder: str | None = None) -> None:
        self.root, self._mirrors = root, folder is not None
        self._prefix = root if self._mirrors else root + os.sep
        self.folder = None if folder is None else root + folder
        self._placed: Mapping[str, bytes] = {}
        os.makedirs(self.folder or root, exist_ok=True)

    def place(self, files: Mapping[str, bytes]) -> None:
        """In place of all that was there, so that nothing of one candidate's reaches the next."""
        for folder, _, names in os.walk(self.root, topdown=False):
            with suppress(OSError):
                for name in names:
                    os.unlink(os.path.join(folder, name))
                if not f"{self.folder or self.root}{os.sep}".startswith(folder + os.sep):
                    os.rmdir(folder)
        for name, data in files.items():
            (path := Path(self._prefix + name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        self._placed = files

    def path(self, given: str) -> str:
        here = os.path.isabs(given) if self._mirrors else given in self._placed
        return self._prefix + given if here else given

    def pair(self, given: Pair) -> Pair:
        problem = replace(given.problem, path=self.path(given.problem.path))
        if problem.workload:
            problem = replace(problem, workload=with_paths(problem.workload, self.path))
        return replace(given, problem=problem, candidate=self.path(given.candidate))

    def hidden(self, value: Any) -> Any:
        """JSON, with the paths as they were given."""
        if isinstance(value, dict):
            return {key: self.hidden(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hidden(item) for item in value]
        return value.replace(self._prefix, "") if isinstance(value, str) else value

    def remove(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)


# The pool's handle on a job's process.


def locks_folder() -> str:
    folder = cache_folder("turns")
    if folder.name != "turns":  # a temporary one, which no other job would find
        folder.rmdir()
    elif can_lock(str(folder)):
        return str(folder)
    os.makedirs(shared := os.path.join(tempfile.gettempdir(), f"kernvet-turns-{os.getuid()}"), 0o700, exist_ok=True)
    return shared


class JobProcess:
    """It works in `folder`; if `mirrored`, that is another machine's, and each task brings all its files."""

    def __init__(
        self,
        options: Options,
        folder: str,
        environment: Mapping[str, str],
        *,
        judges: bool = True,
        mirrored: bool = False,
        jobs: int = 1,
    ) -> None:
        self._jobs = jobs
        self._options, self._folder, self._environment = options, folder, environment
        self._judges, self._mirrored = judges, mirrored
        self._lock, self._closed = threading.Lock(), False
        self._process: subprocess.Popen[bytes] | None = None
        self.started: requests.Started | None = None

    def start(self) -> None:
        if self.started:
            return
        try:
            with self._lock:
                self._launch()
        except OSError as error:
            raise Lost(f"a job cannot be started: {error}") from None
        self.started = self._ask(requests.Start(self._judges), BadInput)

    def _launch(self) -> None:
        if self._closed:
            raise Lost("its job was closed")
        root = os.path.realpath(tempfile.mkdtemp(prefix="kernvet-job-"))
        self._scratch = scratch = Scratch(root, self._folder if self._mirrored else None)
        ours, theirs = socket.socketpair()
        ours.settimeout(None)  # whatever default the caller's program has set
        self._channel = Channel(ours)
        with theirs:
            theirs.settimeout(None)
            self._process = subprocess.Popen(
                python("kernvet.batch.job", str(theirs.fileno()), root),
                cwd=scratch.folder or self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        plan = replace(self._options.plan, baseline=scratch.path(self._options.plan.baseline))
        self._channel.send(requests.Opening(replace(self._options, plan=plan), locks_folder(), self._jobs))

    def judge(self, task: Submission) -> Result | None:
        reply = self._ask(requests.Judge(self._placed(task), task.terms, task.secret_draw), Lost)
        if isinstance(reply, requests.Dead):
            raise DeviceLost(reply.how)
        return restored(Result, self._scratch.hidden(reply.to_json())) if reply and task.texts else reply

    def abandon(self) -> None:
        with suppress(OSError):
            self._channel.send(requests.ABANDON)

    def build(self, task: Submission) -> None:
        self._ask(requests.Build(self._placed(task)), Lost)

    def _placed(self, task: Submission) -> Pair:
        with self._lock:
            if self._closed:
                raise Lost("its job was closed")
            try:
                self._scratch.place(task.texts)
            except OSError as error:
                raise Lost(f"its files cannot be written: {error.strerror}") from None
        return self._scratch.pair(task.pair)

    def _ask(self, request: Request[Reply], failure: type[Exception]) -> Reply:
        try:
            self._channel.send(asked(request))
            answer = restored(Answer, self._channel.receive()[0])
            reply = understood(answer, (), request, str)
        except (EOFError, OSError, Garbled):
            raise Lost("its job's process ended") from None
        if answer.failure is not None:
            raise failure(reply)
        return reply

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if process := self._process:
                with suppress(OSError):
                    self._channel.connection.shutdown(socket.SHUT_RDWR)  # a fork of ours may hold it open too
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SHUTDOWN_SECONDS)
                if process.poll() is None:
                    kill_trees([psutil.Process(process.pid)])
                    process.wait()
                self._channel.connection.close()
            if hasattr(self, "_scratch"):
                self._scratch.remove()


def local(options: Options, jobs: int | None = None, tasks: int | None = None) -> Executor:
    """Raises BadInput if nothing can be judged here. There are no more jobs than `tasks`, if their number is known."""
    require_descriptors(jobs or 0)
    folder, environment = os.getcwd(), dict(os.environ)
    several = options.device != "cpu" and ":" not in options.device  # then one dead device must not stop the count
    first = JobProcess(options, folder, environment, judges=not several)
    try:
        first.start()
    except BaseException as error:
        first.close()
        if not isinstance(error, Lost | BadInput):
            raise
        message = f"kernvet cannot start: {error}." if isinstance(error, Lost) else str(error)
        raise BadInput(message, remedy=Remedy.DOCTOR) from None
    assert first.started is not None
    device, sandbox = first.started.device, first.started.sandbox
    chosen = places(device, first.started.count, jobs, environment)[:tasks]
    warm = [first]
    if several and device != "cpu":
        warm.pop().close()

    def job(place: Place) -> Job:
        try:
            return warm.pop()
        except IndexError:
            return JobProcess(
                replace(options, device=place[0]), folder, place[1], jobs=1 if device == "cpu" else len(chosen)
            )

    builder = partial(JobProcess, replace(options, device=chosen[0][0]), folder, chosen[0][1], judges=False)
    spare = builders(device, len(chosen))
    return Executor([partial(job, place) for place in chosen], [builder] * spare, first.close, device, sandbox)


def places(device: str, count: int, jobs: int | None, environment: Mapping[str, str]) -> list[Place]:
    """One for each job. `count` devices are of this kind, and the jobs go round them."""
    if device == "cpu" or ":" in device or count <= 1:
        devices = [(device, dict(environment))]
    elif device == "cuda":
        devices = [(device, {**environment, **own}) for own in each_gpu(count, environment)]
    else:
        devices = [(f"{device}:{number}", dict(environment)) for number in range(count)]
    return list(islice(cycle(devices), jobs or (_room() if device == "cpu" else len(devices))))


def builders(device: str, jobs: int) -> int:
    """A build with nvcc takes longer than several checks, so a GPU would idle beside a single builder."""
    return max(1, (_room() if device == "cpu" else _room(jobs * (1 + BUILDERS_A_GPU))) - jobs)


def _room(most: int = MOST_ON_A_CPU) -> int:
    """For how many busy processes of a candidate's the machine has cores and memory."""
    return max(1, min(cores(), int(machine_memory() / 2**30 / MEMORY), most))
