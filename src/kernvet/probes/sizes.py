"""Is it right at other sizes that the reference accepts: 1, primes, beside powers of two, and past 2^16?"""

from dataclasses import replace
from typing import Any

from kernvet.core.case import read_sizes
from kernvet.probes.probe import Probe
from kernvet.probes.question import Question
from kernvet.probes.rig import Demands
from kernvet.probes.trial import Trial

ENLARGED = 4  # times the given size; well beyond it, a slow call is not a hang


class Sizes(Probe):
    name, noun = "sizes", "size"
    least, effort = 4, 6.0

    def manner(self, name: str, demands: Demands) -> dict[str, Any] | None:
        return {"refusable": True, "guarded": True} if read_sizes(name) else None

    def questions(self, trial: Trial) -> list[Question]:
        axes = trial.plan(self.name)["axes"]
        return [_among(axes, question) for question in super().questions(trial)]

    def left_out(self, trial: Trial) -> list[str]:
        return list(trial.plan(self.name)["left_out"])


def sized(trial: Trial, question: Question) -> Question:
    """With whether it is enlarged."""
    return _among(trial.plan("sizes")["axes"], question)


def _among(axes: list[dict[str, Any]], question: Question) -> Question:
    given = {name: axis["given"] for axis in axes for name in axis["names"]}
    return replace(question, enlarged=any(size > ENLARGED * given[name] for name, size in question.sizes.items()))
