"""What one call shows of a candidate whose reference is random.

It may have drawn the very numbers that the reference draws under the same seed, or its outputs may show what it drew.
Either way the envelope judges it. Whatever is left takes a sample of calls.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from torch import Tensor

from kernvet.contracts.comparison import Comparison, Standing
from kernvet.numerics.draws import Source
from kernvet.numerics.formats import as_real, equal_or_nan, is_discrete
from kernvet.oracle.randomness.choices import Choices, Reading, Tensors, chosen, distance
from kernvet.oracle.randomness.runs import Runs
from kernvet.oracle.randomness.samples import Samples
from kernvet.oracle.runner import Runner
from kernvet.tensors.trees import Outputs

NEAR = 0.1  # of the distance to the nearest run under another seed: so near, it has drawn what the reference drew
FOUND, CONTROL = 0.03, 1e-3  # likewise for draws that a search found; and times this, in the reference's own run
UNLIKELY = 64  # elements in which every such run differs, for it to be no chance
BEYOND_PLAY = 8.0  # times what the choices that no output shows can move an output
SEARCHES = 2  # the second starts from what the first found
ONE_CALL = "the reference is random, and one call cannot tell"

Judge = Callable[..., Comparison]  # of the call against some answers, but for some outputs


class Answers(Protocol):
    """Those of a reference whose draws are settled."""

    @property
    def own(self) -> Outputs: ...

    def judge(
        self, actual: Outputs, precision: str | None, tolerances: tuple[float, float] | None, diagnose: bool
    ) -> Comparison: ...


class Calls:
    def __init__(self, runner: Runner, answers: Callable[[Runner], Answers], searches: bool) -> None:
        self._searches, self._searchable = searches, dict[str, bool]()
        self.runs, self._answers, self.seeded = Runs(runner), answers, answers(runner)

    @cached_property
    def choices(self) -> Choices:
        return Choices(self.runs)

    @cached_property
    def samples(self) -> Samples:
        return Samples(self.choices)

    def judge(
        self, actual: Outputs, precision: str | None, tolerances: tuple[float, float] | None, diagnose: bool
    ) -> Comparison:
        own, runner = self.runs.own, self.runs.runner
        if any(run.kinds != own.kinds for run in self.runs.others):
            return Comparison(Standing.UNCLEAR, reason="the reference is random, even in the shapes of its outputs")

        def judged(answers: Answers, but: Collection[str] = ()) -> Comparison:
            ours = Outputs({name: answers.own.tensors[name] for name in but}, {})
            return answers.judge(actual | ours, precision, tolerances, diagnose)

        excused = {*runner.optional, *runner.scratch}
        if any(actual.kinds.get(name) != own.kinds.get(name) for name in {*own.kinds, *actual.kinds} - excused):
            return judged(self.seeded)  # which says how
        shown = {
            name: actual.tensors[name]
            for name, source in self.runs.sources.items()
            if source and actual.kinds.get(name) == own.kinds[name] and name not in runner.scratch
        }
        near = [name for name, tensor in shown.items() if self._is_near(name, tensor, self.seeded, NEAR)]
        if len(near) == len(shown) and (same := judged(self.seeded)).holds:
            return replace(same, same_draws=any(map(self._is_no_chance, shown)))
        answers, left, read = self.seeded, list(shown), any(name in self.choices.ends for name in shown)
        if read:
            reading = self.choices.read(shown)
            answers = self._answers(self.runs.under(quantiles=chosen(reading.choices)))
            left = [name for name in shown if self.runs.sources[name] is Source.OTHER]
        comparison = judged(answers, left) if len(left) < len(own.tensors) else Comparison(Standing.INSIDE)
        if read and not comparison.holds and (unsure := self._unsure(reading, shown, left, answers)):
            comparison = judged(answers, left := [*left, *unsure])
        if not comparison.holds or not (left or self.samples.is_unusual(shown)):
            return comparison
        floats = [name for name in left if not is_discrete(own.tensors[name].dtype)]
        astray = self._astray([name for name in floats if name in near], shown, judged)
        if not astray and (name := next(filter(self._can_be_searched, floats), None)):
            floats, astray = self._searched(name, shown, floats, judged)
        return Comparison(Standing.UNCLEAR, reason=ONE_CALL, wants_sample=True, loose=tuple(floats), astray=astray)

    def _is_near(self, name: str, tensor: Tensor, answers: Answers, share: float) -> bool:
        others = (distance(run.tensors[name], self.runs.own.tensors[name]) for run in self.runs.others)
        return distance(tensor, answers.own.tensors[name]) <= share * min(filter(None, others), default=0.0)

    def _can_be_searched(self, name: str) -> bool:
        """Whether a search finds the draws of one of the reference's own runs."""
        if name not in self._searchable:
            other = self.runs.others[0].tensors[name]
            found = self._searches and self.choices.can_search(name) and chosen(self.choices.search(name, other))
            own = self._answers(self.runs.under(quantiles=found)) if found else None
            self._searchable[name] = own is not None and self._is_near(name, other, own, FOUND * CONTROL)
        return self._searchable[name]

    def _searched(self, name: str, shown: Tensors, floats: list[str], judged: Judge) -> tuple[list[str], str]:
        """The floats that are still unjudged, and how `name` is off. A search may miss, so it proves no fault."""
        choices = None
        for _ in range(SEARCHES):
            choices = self.choices.search(name, shown[name], choices)
            found = self._answers(self.runs.under(quantiles=chosen(choices)))
            if not self._is_near(name, shown[name], found, FOUND):
                return floats, ""
            if (comparison := judged(found, [other for other in shown if other != name])).holds:
                return [] if judged(found).holds else [other for other in floats if other != name], ""
        return floats, comparison.message if comparison.standing is Standing.OUTSIDE else ""

    def _is_no_chance(self, name: str) -> bool:
        own = as_real(self.runs.own.tensors[name])
        return all((~equal_or_nan(as_real(run.tensors[name]), own)).sum() >= UNLIKELY for run in self.runs.others)

    def _unsure(self, reading: Reading, shown: Tensors, left: list[str], answers: Answers) -> list[str]:
        """The outputs that may be off only because of choices that could not be read."""
        if not (hidden := [name for name in shown if name not in self.choices.ends and name not in left]):
            return []
        play = self.choices.play(reading, shown)
        errors = {name: distance(shown[name], answers.own.tensors[name]) for name in hidden}
        return [name for name, error in errors.items() if play[name] and not error > BEYOND_PLAY * play[name]]

    def _astray(self, near: list[str], shown: Tensors, judged: Judge) -> str:
        """How outputs that follow the reference's own draws are off by more than rounding."""
        if not (near := [name for name in near if self._is_no_chance(name)]):
            return ""
        comparison = judged(self.seeded, [name for name in shown if name not in near])
        return "" if comparison.holds else comparison.message
