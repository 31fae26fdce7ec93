"""The executor whose jobs are actors on a Ray cluster. It attaches to one that runs, and never starts one."""

import importlib
import importlib.util
import json
import logging
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from kernvet.backends.census import VISIBLE
from kernvet.batch.executor import Executor, Lost, Submission
from kernvet.batch.local import JobProcess
from kernvet.batch.run import baseline_files
from kernvet.core import __version__
from kernvet.core.codec import encode, restored
from kernvet.core.options import Options
from kernvet.core.result import BadInput, Remedy, Result
from kernvet.problems import neighbours
from kernvet.problems.definitions import search
from kernvet.problems.pair import Pair
from kernvet.process.tree import cores

_lock = threading.Lock()
_holders: set["Connection"] = set()  # of a connection that we made; the user's own is the user's to end
START_SECONDS = 600.0  # for a device to come free, or an autoscaler to bring a node
GLANCE_SECONDS = 0.25
PARTING_SECONDS = 20.0  # for an actor to end its processes before it is killed


# What runs in a Ray actor: a job's process, in a mirror of the files that it is sent.


class Actor:
    """It runs nothing of a candidate's, and its job ends with it."""

    def open(self, version: str, options: str, folder: str) -> str | None:
        """Starts nothing, so the actor may be killed until it returns. It takes text, which any version reads."""
        if version != __version__:
            return f"A node has kernvet {__version__}, and this is {version}. Install the same on all."
        self._files: dict[str, bytes] = {}
        self._new_job = partial(JobProcess, restored(Options, json.loads(options)), folder, mirrored=True)
        self._job = self._new_job(dict(os.environ))
        return None

    def start(self, gpus: int) -> BadInput | Lost | None:
        """`gpus` is the most that a node has."""
        if gpus:
            self._job = self._new_job(
                on_a_gpu(os.environ, importlib.import_module("ray").get_gpu_ids(), gpus), jobs=gpus
            )
        try:
            self._job.start()
        except (BadInput, Lost) as error:
            self.close()
            return error
        return None

    def judge(
        self, pair: Pair, terms: Mapping[str, Any], secret_draw: int | None, files: Mapping[str, bytes | None]
    ) -> Result | BadInput | Lost | None:
        self._files = {path: self._files[path] if data is None else data for path, data in files.items()}
        try:
            return self._job.judge(Submission(pair, self._files, terms=terms, secret_draw=secret_draw))
        except (BadInput, Lost) as error:
            return error

    def abandon(self) -> None:
        self._job.abandon()

    def close(self) -> None:
        self._job.close()


def on_a_gpu(inherited: Mapping[str, str], assigned: Sequence[object], gpus: int) -> dict[str, str]:
    """Ray gives one thread to an actor that reserves no core, and can be told to leave every GPU visible."""
    environment = dict(inherited)
    if environment.get("OMP_NUM_THREADS") == "1":
        environment["OMP_NUM_THREADS"] = str(max(1, cores() // gpus))
    for variable in VISIBLE:
        if environment.get(f"RAY_EXPERIMENTAL_NOSET_{variable}", "").lower() not in ("", "0", "false"):
            environment[variable] = ",".join(map(str, assigned))
    return environment


# This process's connection to Ray, which all its judges share.


class Connection:
    def __init__(self, ray: Any, address: str) -> None:
        self._ray, self.exceptions = ray, ray.exceptions
        with _lock:
            if not ray.is_initialized():
                _holders.clear()
                _attach(ray, address)
                _holders.add(self)
            elif _holders:
                _holders.add(self)

    def require(self) -> None:
        """Before each call: without a connection, Ray would start a cluster on this machine."""
        if not self._ray.is_initialized():
            raise BadInput("The connection to Ray was shut down.")

    @property
    def ray(self) -> Any:
        self.require()
        return self._ray

    def close(self) -> None:
        with _lock:
            if _holders == {self}:
                self._ray.shutdown()
            _holders.discard(self)


def _attach(ray: Any, address: str) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise BadInput(f"The Ray cluster at {address} cannot be reached: {error}") from None
    finally:
        if threading.current_thread() is threading.main_thread() and handler is not None:
            signal.signal(signal.SIGTERM, handler)  # Ray puts its own there


def require_usable(options: Options, address: str) -> None:
    if _resolved(address) in ("", "local"):
        raise BadInput("kernvet starts no Ray cluster. Give the address of one that runs: HOST:PORT, ray://… or auto.")
    if options.device not in ("auto", "cpu", "cuda"):
        raise BadInput(f"On Ray the device is auto, cpu or cuda, and Ray chooses which: not {options.device}.")
    if options.save is not None:
        raise BadInput("--save would write on the cluster's nodes. Run `kernvet check --save` on what fails.")
    if importlib.util.find_spec("ray") is None:
        raise BadInput("Ray is not installed: pip install ray.", remedy=Remedy.DOCTOR)


def _resolved(address: str) -> str:
    """Ray takes `auto` for RAY_ADDRESS, and starts a cluster if that is `local`."""
    return (address.strip() == "auto" and os.environ.get("RAY_ADDRESS")) or address.strip()


def attached(options: Options, address: str, jobs: int | None, tasks: int | None) -> Executor:
    require_usable(options, address)
    connection = Connection(importlib.import_module("ray"), _resolved(address))
    ray = connection.ray
    gpus = 0 if options.device == "cpu" else int(ray.cluster_resources().get("GPU", 0))
    nodes = sum(node["Alive"] and node["Resources"].get("CPU", 0) >= 1 for node in ray.nodes())
    if not (gpus or (nodes and options.device != "cuda")):
        connection.close()
        raise BadInput(f"The Ray cluster at {address} has no {'GPU' if options.device == 'cuda' else 'CPU'}.")
    needs = {"num_gpus": 1, "num_cpus": 0} if gpus else {"num_cpus": 1, "scheduling_strategy": "SPREAD"}
    actors = ray.remote(Actor).options(max_concurrency=2, **needs)  # the second call is the one that stops the first
    here = replace(options, device=options.device if gpus else "cpu")
    count = min(jobs or gpus, gpus) if gpus else jobs or nodes
    unfit: list[Any] = []
    crowd = max((int(node["Resources"].get("GPU", 0)) for node in ray.nodes()), default=1) if gpus else 0
    job = partial(ActorJob, connection, actors, unfit, here, os.getcwd(), crowd)
    return Executor([job] * min(count, tasks or count), close=partial(_leave, connection, unfit))


def _leave(connection: Connection, actors: list[Any]) -> None:
    while actors:
        actor = actors.pop()
        with suppress(Exception):
            connection.ray.kill(actor)
    connection.close()


class ActorJob:
    """An actor that cannot judge joins `unfit`, and keeps its device from the actors that replace lost ones."""

    def __init__(
        self, connection: Connection, actors: Any, unfit: list[Any], options: Options, folder: str, gpus: int = 0
    ) -> None:
        self._gpus = gpus
        self._connection, self._actors, self._options, self._folder = connection, actors, options, folder
        self._unfit = unfit
        self._lock, self._closed = threading.Lock(), False
        self._actor: Any = None
        self._opened = False
        self._sent: dict[str, str] = {}  # the digests of the last task's files, which the actor still has

    def start(self) -> None:
        with self._lock:
            if self._closed:
                raise Lost("its actor was closed")
            self._actor = actor = self._remote(self._actors)
        try:
            opening = self._remote(actor.open, __version__, encode(self._options)[0], self._folder)
            if complaint := self._reply(opening, START_SECONDS):
                raise BadInput(complaint)
            with self._lock:
                self._opened = not self._closed
            if self._opened:
                self._reply(self._remote(actor.start, self._gpus))
        except BadInput:
            with self._lock:
                self._unfit.append(self._actor)
                self._actor = None
            raise
        except Lost as lost:
            raise Lost(f"An actor did not start; every node needs kernvet and torch installed. {lost}") from None

    def judge(self, task: Submission) -> Result | None:
        return self._reply(self._remote(self._actor.judge, task.pair, task.terms, task.secret_draw, self._files(task)))

    def abandon(self) -> None:
        with suppress(Exception):  # it may be gone
            self._remote(self._actor.abandon)

    def _files(self, task: Submission) -> dict[str, bytes | None]:
        """By absolute path. None stands for what the task before had there."""
        texts = {os.path.join(self._folder, name): text for name, text in task.texts.items()}
        files, sent, self._sent = dict[str, bytes | None](texts), self._sent, {}
        for path in self._needed(task):
            with suppress(OSError):  # the actor then misses it, as a job here would
                if path not in files:
                    digest = neighbours.digest([path])
                    files[path] = None if sent.get(path) == digest else Path(path).read_bytes()
                    self._sent[path] = digest
        return files

    def _needed(self, task: Submission) -> Iterator[str]:
        paths = task.pair.problem.path, task.pair.candidate
        real = [os.path.join(self._folder, path) for path in paths if path not in task.texts]
        for path in real:
            yield from neighbours.files_of(path, real)
        for text in task.texts.values() if real else ():  # it can import from beside the other
            yield from neighbours.files_of(real[0], text=text.decode(errors="replace"))
        yield from search.other_files(task.pair)
        yield from baseline_files(self._options)

    def _remote(self, called: Any, *args: Any) -> Any:
        self._connection.require()
        return called.remote(*args)

    def _reply(self, reference: Any, seconds: float = float("inf")) -> Any:
        deadline = time.monotonic() + seconds
        while not self._closed:
            try:
                return _unless_failed(self._connection.ray.get(reference, timeout=GLANCE_SECONDS))
            except self._connection.exceptions.GetTimeoutError:
                if time.monotonic() > deadline:
                    raise BadInput(f"The cluster had no device for an actor within {seconds:g} s.") from None
            except (self._connection.exceptions.RayError, ConnectionError) as error:
                raise Lost(f"its actor was lost ({type(error).__name__}: {_last_line(error)})") from None
        raise Lost("its actor was closed")

    def close(self) -> None:
        with self._lock:
            closed, self._closed = self._closed, True
            if self._actor is not None and not closed:
                with suppress(Exception):  # it may be gone, and the cluster with it
                    if self._opened:
                        self._connection.ray.get(self._remote(self._actor.close), timeout=PARTING_SECONDS)
                with suppress(Exception):
                    self._connection.ray.kill(self._actor)


def _unless_failed(reply: object) -> object:
    if isinstance(reply, BadInput | Lost):
        raise reply
    return reply


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2][:200]
