"""The cases of a suite that failed when they last ran, so that they run first next time."""

import contextlib
import hashlib
import json
import os
from collections.abc import Sequence

from kernvet.judge.suites.planning import Located, Planned
from kernvet.results import BadInput, Verdict
from kernvet.runtime.caches import cache_folder
from kernvet.space.spelling import read, spell

MOST = 32  # for one suite: more would crowd out the run's own draws, and show the same few causes


class Memory:
    """A cache: whatever cannot be read or written is let go."""

    def __init__(self, located: Located) -> None:
        key = hashlib.sha256(os.fsencode(f"{os.path.realpath(located.path)}::{located.suite.name}")).hexdigest()
        self._file, self._located = cache_folder("failures") / f"{key[:32]}.json", located
        self._failed: list[Planned] = []
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            for entry in json.loads(self._file.read_text()):
                with contextlib.suppress(BadInput):
                    self._failed.append(self._recalled(entry["config"], int(entry["seed"]), str(entry["label"])))

    def _recalled(self, spelled: object, seed: int, label: str) -> Planned:
        """If the space no longer holds the config, as when it has a new knob, the same draw is its heir."""
        space = self._located.suite.space
        try:
            return Planned(read(space, spelled), seed, label)
        except BadInput:
            if not label.isdecimal():
                raise
            return Planned(space.draw(seed=seed, index=int(label)), seed, label)

    def first(self, plan: Sequence[Planned]) -> list[Planned]:
        """The plan with the failed cases ahead of it, also those of other seeds."""
        failed = {(case.config, case.seed): case for case in self._failed}
        ahead = [case for case in plan if (case.config, case.seed) in failed]
        for case in ahead:
            failed.pop((case.config, case.seed), None)
        return [*ahead, *map(self._named, failed.values()), *(case for case in plan if case not in ahead)]

    def _named(self, case: Planned) -> Planned:
        """It keeps its index only while that still draws its config."""
        space = self._located.suite.space
        drawn = case.label.isdecimal() and space.draw(seed=case.seed, index=int(case.label)) == case.config
        return case if drawn else Planned.of(case.config, case.seed)

    def note(self, case: Planned, verdict: Verdict) -> None:
        others = [old for old in self._failed if (old.config, old.seed) != (case.config, case.seed)]
        judged = verdict not in (Verdict.SKIPPED, Verdict.INCONCLUSIVE)
        if judged and verdict.failed != (len(others) < len(self._failed)):
            self._failed = [*others, case][-MOST:] if verdict.failed else others
            self._save()

    def _save(self) -> None:
        entries = [{"config": spell(case.config), "seed": case.seed, "label": case.label} for case in self._failed]
        draft = self._file.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):
            draft.write_text(json.dumps(entries))
            draft.replace(self._file)
