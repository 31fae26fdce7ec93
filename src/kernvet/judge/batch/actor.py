"""What runs in a Ray actor: a job's process, in a mirror of the files that it is sent."""

import os
from collections.abc import Callable

import kernvet
from kernvet.judge.batch.executor import Lost, Task
from kernvet.judge.batch.process import JobProcess
from kernvet.judge.settings import Settings
from kernvet.plain import restored
from kernvet.problems.pair import Pair
from kernvet.results import BadInput
from kernvet.runtime.channel import Message


class Actor:
    """It runs nothing of a candidate's, and its job ends with it."""

    def open(self, version: str, settings: Message, folder: str) -> Message:
        """Starts nothing, so until it returns the actor may be killed without being closed."""
        if version != kernvet.__version__:
            message = f"A node has kernvet {kernvet.__version__}, and this is {version}. Install the same on all."
            return {"failure": BadInput.__name__, "message": message}
        self._files: dict[str, bytes] = {}
        self._job = JobProcess(restored(Settings, settings), folder, dict(os.environ), mirrored=True)
        return {}

    def start(self) -> Message:
        if "failure" in (reply := _reply(self._started)):
            self.close()
        return reply

    def _started(self) -> Message:
        self._job.start()
        return {}

    def judge(self, pair: Message, terms: Message, files: dict[str, bytes | None]) -> Message:
        self._files = {path: self._files[path] if data is None else data for path, data in files.items()}
        task = Task(restored(Pair, pair), self._files, terms=terms)
        return _reply(lambda: {"result": self._job.judge(task).to_json()})

    def close(self) -> None:
        self._job.close()


def _reply(work: Callable[[], Message]) -> Message:
    try:
        return work()
    except (BadInput, Lost) as error:
        return {"failure": type(error).__name__, "message": str(error)}
