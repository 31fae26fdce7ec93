"""`kv.Judge`: candidates are submitted as text or files, and judged by a pool of jobs."""

import atexit
import os
import secrets
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

from kernvet import probes
from kernvet.api.answers import unfenced
from kernvet.batch import executors
from kernvet.batch.executor import Submission
from kernvet.batch.pool import Pool
from kernvet.core.case import SECRET_DRAWS
from kernvet.core.options import DEFAULTS, among, as_keyword, count, options_of
from kernvet.core.result import BadInput, Result
from kernvet.judge.save import require_folder
from kernvet.problems import neighbours
from kernvet.problems.definitions import search
from kernvet.problems.gpu_mode import manifest
from kernvet.problems.pair import Pair, Problem, require_file
from kernvet.problems.text import is_json
from kernvet.reports.feedback import feedback
from kernvet.space.flags import require_settable

Source = str | os.PathLike[str]
PROBLEM, CANDIDATE, SOLUTION = "problem.py", "candidate.py", "solution.json"  # what a result calls a text


# What was submitted, as a task.


def task_of(
    problem: Source, candidate: Source, like: Problem, uuid: str | None, env: Mapping[str, str | None], folder: str
) -> Submission:
    """The jobs work in `folder`."""
    candidate = unfenced(candidate) if isinstance(candidate, str) and _is_text(candidate) else candidate
    defined = not _is_text(problem) and is_json(os.fspath(problem))
    given = {PROBLEM: problem, SOLUTION if defined and str(candidate).lstrip()[:1] == "{" else CANDIDATE: candidate}
    texts = {name: str(text).encode(errors="surrogatepass") for name, text in given.items() if _is_text(text)}
    paths = [name if name in texts else _path(source, texts, folder) for name, source in given.items()]
    chosen = replace(like, path=paths[0])
    if uuid is not None and manifest.is_manifest(chosen.path):
        chosen = manifest.problems_of(chosen, [uuid])[0]
    elif uuid is not None and not defined:
        raise BadInput(f"workload= is for a definition, and {chosen.path} is not one.")
    builds = (
        neighbours.BUILDS.search(str(candidate)) if _is_text(candidate) else neighbours.builds([os.fspath(candidate)])
    )
    pair = Pair(_at_workload(chosen, uuid) if defined else chosen, paths[1], dict(env))
    sources = {} if _is_text(problem) else neighbours.sources_of(chosen)
    return Submission(pair, texts, bool(builds), secret_draw=SECRET_DRAWS + secrets.randbits(32), sources=sources)


def _problem(seed: Any, mode: str, math_sdpa: bool, constants: Mapping[str, Any]) -> Problem:
    """But for its path."""
    among("mode=", [mode], ("eval", "train"))
    if not hasattr(seed, "__index__"):
        raise BadInput(f"seed= takes a whole number, not {seed!r}.")
    overrides = {str(name): str(value) for name, value in constants.items()}
    return Problem("", int(seed), mode, overrides, math_sdpa=bool(math_sdpa))


def _is_text(source: Source) -> bool:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"Give a path or source text, not {type(source).__name__}.")
    return isinstance(source, str) and ("\n" in source or not source.endswith((".py", ".json", ".yml", ".yaml")))


def _path(source: Source, taken: Mapping[str, bytes], folder: str) -> str:
    require_file(path := os.fspath(source))
    return path if os.getcwd() == folder and path not in taken else os.path.abspath(path)


def _at_workload(problem: Problem, uuid: str | None) -> Problem:
    first, *others = search.problems_of(problem, uuids=[] if uuid is None else [uuid])
    if others:
        raise BadInput(f"{problem.path} has {len(others) + 1} workloads, and a result is of one. Give its workload=.")
    return first


@dataclass(frozen=True)
class Judged(Result):
    feedback: str = ""  # a few lines for the model that wrote the candidate


class _Judging(Future[Result]):
    def set_result(self, result: Result) -> None:
        super().set_result(Judged(**vars(result), feedback=feedback(result)))


class Judge:
    """Judges candidates in processes of its own, which stay warm. Any thread may call any method.

        with kv.Judge(jobs=4, timeout=30) as judge:
            futures = [judge.submit("softmax.py", text) for text in samples]
            print(futures[0].result().feedback)

    The options are `kernvet batch`'s flags, as `require_kernel=True`, `allow=["sizes"]` or `timing=False`.
    Candidates are confined unless `sandbox=False`.
    Raises BadInput if an option is wrong, the device is missing, or nothing here can confine them.
    """

    __module__ = "kernvet"

    def __init__(
        self,
        *,
        jobs: int | None = None,
        ray: str | None = None,
        seed: int = 0,
        mode: str = "eval",
        math_sdpa: bool = False,
        **options: Any,
    ) -> None:
        if unknown := [name for name in options if name not in DEFAULTS]:
            takes = f"jobs, ray, seed, mode, math_sdpa, {', '.join(DEFAULTS)}"
            raise TypeError(f"kv.Judge takes no {unknown[0]}=. It takes {takes}.")
        options["sandbox"] = options.get("sandbox") is None or options["sandbox"]
        settings, like = options_of(options, as_keyword, probes.NAMES), _problem(seed, mode, math_sdpa, {})
        self._seed, self._mode, self._math_sdpa = like.seed, like.mode, like.math_sdpa
        jobs = None if jobs is None else count("jobs=", jobs, 1, executors.MOST_JOBS)
        executors.require_usable(settings, ray)
        if settings.save is not None:
            require_folder(settings.save)
        self._folder, self._pid = os.getcwd(), os.getpid()
        self._pool = Pool(executor := executors.executor(settings, jobs, ray), _warn)
        self.sandbox = executor.sandbox  # the mechanism; on a cluster, only each result tells
        self._at_exit = atexit.register(partial(_close, self._pool, self._pid))
        self._dropped = weakref.finalize(self, _close_later, self._pool, self._at_exit)
        self._dropped.atexit = False

    def submit(
        self,
        problem: Source,
        candidate: Source,
        *,
        seed: int | None = None,
        set: Mapping[str, Any] | None = None,
        env: Mapping[str, str | None] | None = None,
        workload: str | None = None,
    ) -> Future[Judged]:
        """Each is a path or source text. A `str` is a path if it is one line that ends in `.py`, `.json` or `.yml`.

        `set` overrides constants of the problem, `env` holds for the candidate, and `workload` is a definition's uuid.
        """
        if os.getpid() != self._pid:
            raise RuntimeError("A kv.Judge belongs to the process that made it. Make one in this process.")
        for name, value in (env or {}).items():
            require_settable(name, value)
        like = _problem(self._seed if seed is None else seed, self._mode, self._math_sdpa, set or {})
        task = task_of(problem, candidate, like, workload, env or {}, self._folder)
        self._pool.submit([(task, future := _Judging())])
        return cast(Future[Judged], future)

    def check(self, problem: Source, candidate: Source, **options: Any) -> Judged:
        """`submit`, and wait."""
        return self.submit(problem, candidate, **options).result()

    def close(self, *, cancel: bool = False) -> None:
        """Waits for all that was submitted, unless `cancel`, and ends every process."""
        self._dropped.detach()
        _finish(self._pool, self._at_exit, wait=not cancel and os.getpid() == self._pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: object, *more: object) -> None:
        self.close(cancel=raised is not None)


def _warn(text: str) -> None:
    warnings.warn(text, RuntimeWarning, stacklevel=1)


def _close(pool: Pool, owner: int) -> None:
    if os.getpid() == owner:
        pool.close()


def _finish(pool: Pool, close: Callable[[], None], wait: bool = True) -> None:
    try:
        if wait:
            pool.drain()
    finally:
        close()
        atexit.unregister(close)


def _close_later(pool: Pool, close: Callable[[], None]) -> None:
    """A judge that is dropped still owes its futures."""
    with suppress(RuntimeError):  # the program is ending, and `close` with it
        threading.Thread(target=_finish, args=(pool, close), daemon=True).start()
