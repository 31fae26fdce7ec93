"""A job's own folder, for files that came as bytes. No result shows that they were here."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kernvet.problems.neighbours import with_paths
from kernvet.problems.pair import Pair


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
