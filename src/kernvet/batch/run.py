"""A batch: its plan, and its results as they end."""

import queue
import threading
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress

from kernvet.batch.executor import Submission
from kernvet.batch.pool import Pool
from kernvet.core.options import Options
from kernvet.core.result import Result
from kernvet.problems import neighbours
from kernvet.problems.pair import Pair
from kernvet.records.format import Fields

TICK_SECONDS = 0.25


def baseline_files(options: Options) -> list[str]:
    return [] if options.plan.against_reference else neighbours.files_of(options.plan.baseline)


def planned(pair: Pair, options: Options, terms: Fields, sources: Mapping[str, str]) -> tuple[Submission, Fields]:
    """With its entry in the record's plan."""
    files = neighbours.files_of_pair(pair)
    entry = pair.planned() | {"digest": digest_of(pair, options, files)} | ({"settings": terms} if terms else {})
    return Submission(pair, builds=neighbours.builds(files), terms=terms, sources=sources), entry


def digest_of(pair: Pair, options: Options, files: Sequence[str] = ()) -> str:
    return neighbours.digest(
        [*(files or neighbours.files_of_pair(pair)), *baseline_files(options)], pair.problem.workload
    )


def results(pool: Pool, tasks: Sequence[Submission]) -> Generator[Result | None, None, None]:
    """None is a tick of the clock. A job waits while its result is not taken, so that none pile up unrecorded."""
    ended, left = queue.Queue[Future[Result]](maxsize=1), threading.Event()

    def hand_over(future: Future[Result]) -> None:
        while not left.is_set():
            with suppress(queue.Full):
                return ended.put(future, timeout=TICK_SECONDS)

    def futures() -> Iterable[tuple[Submission, Future[Result]]]:
        for task in tasks:
            (future := Future[Result]()).add_done_callback(hand_over)
            yield task, future

    try:
        pool.submit(futures())
        for _ in tasks:
            while (future := _next(ended)) is None:
                yield None
            yield future.result()
    finally:
        left.set()


def _next(ended: queue.Queue[Future[Result]]) -> Future[Result] | None:
    with suppress(queue.Empty):
        return ended.get(timeout=TICK_SECONDS)
    return None
