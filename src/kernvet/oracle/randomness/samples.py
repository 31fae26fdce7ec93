"""The reference's side of a test by distribution: how many runs it takes, their summary, and the comparison."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from kernvet.contracts import distribution
from kernvet.contracts.comparison import Comparison, Sampled, Standing
from kernvet.contracts.distribution import LEVEL, STRAY, Law, Sample, Scale, Slack, Summary, Test, batches, window
from kernvet.core.result import Code, Mismatch
from kernvet.core.words import MOST_NAMED, listed
from kernvet.numerics.formats import BF16, CHEAPER, is_discrete, is_inexact
from kernvet.oracle.randomness.choices import Choices
from kernvet.oracle.randomness.runs import nudged
from kernvet.oracle.requests import SamplePlan
from kernvet.tensors.transport import same_bytes
from kernvet.tensors.trees import Arguments, Outputs

WINDOW, LEAST_WINDOW = 2**15, 2**9  # elements of a call that are scored, and of one output among many
FEW_CALLS = 16  # for a case of another probe; with fewer, no bound gets low enough
LEAST_CALLS, MOST_CALLS = 24, 2048  # for the probe `random`, which tests pairs of calls too
LEAST_LABELS = 2**14  # in all its calls, so that a value with a chance of 1% shows
MOST_ELEMENTS = 2**21  # of a sample
AIM, ERRORS = 0.01, 10  # the bias that a sample is sized to show, and the standard errors that this takes
RUNS_A_CALL, LEAST_RUNS = 4, 160  # of the reference, in the test
FIT_RUNS, LABEL_RUNS, MOST_FIT = 48, 4, 2048  # that define the scores; labels need so many for each call
THOROUGH_SECONDS = 4.0  # of the reference, beyond the least sample
ALIKE = math.log(1e-2)  # the chance below which calls are taken to depend on each other, where that is an excuse
OUT_OF_RANGE = math.log(1e-4)  # and below which labels outside the reference's range leave a doubt
UNUSUAL = 8.0  # standard deviations of the first runs, beyond which one call asks for a sample


@dataclass(frozen=True)
class Yardstick:
    laws: dict[str, Law]
    summary: Summary
    slack: Slack


class Samples:
    def __init__(self, choices: Choices) -> None:
        self.runs, self.ends, own = choices.runs, choices.ends, choices.runs.own.tensors
        runner = self.runs.runner
        apart = {
            *runner.scratch,
            *(path for back in runner.handed_back for path in back),
        }  # which are judged as arguments
        self.names = [n for n, source in self.runs.sources.items() if source and own[n].numel() and n not in apart]
        self.window = max(LEAST_WINDOW, WINDOW // max(1, len(self.names)))
        self._yardsticks: dict[object, Yardstick] = {}

    def _stacked(self, runs: Sequence[Outputs]) -> dict[str, Tensor]:
        return {name: torch.stack([window(run.tensors[name], self.window) for run in runs]) for name in self.names}

    def _made(self, seeds: range, calls: list[Arguments] | None = None, ties: int = 0) -> Iterator[Sample]:
        step = 2 * max(1, distribution.BATCH // sum(2 * tensor.numel() for tensor in self.runs.own.tensors.values()))
        for at in range(0, len(seeds), step):
            runners = (self.runs.under(seed, calls=calls, ties=ties) for seed in seeds[at : at + step])
            yield self._stacked([runner.outputs(nullcontext()) for runner in runners])

    def _scale(self, name: str, fit: Tensor, eps: float) -> Scale:
        if name in self.ends:
            low, high, readable = (window(part, self.window) for part in self.ends[name][:3])
            return distribution.of_two_values(low, high, readable.bool())
        own = self.runs.own.tensors[name]
        if not is_inexact(own) or is_discrete(own.dtype):
            return distribution.of_labels(fit)
        return distribution.of_floats(fit, max(eps, torch.finfo(own.dtype).eps))

    def _laws(self, fit: Sample, eps: float = 0.0) -> dict[str, Law]:
        return {name: Law(self._scale(name, values, eps), values) for name, values in fit.items()}

    def is_unusual(self, outputs: Mapping[str, Tensor]) -> bool:
        """Whether one call's choices look amiss, as where a tail is all dropped. Only a sample can tell."""
        if not (names := [name for name in self.names if name in self.ends and name in outputs]):
            return False
        laws, usual = self._glance
        twice = {name: window(outputs[name], self.window).expand(2, -1, -1) for name in names}
        seen = Summary.of({name: laws[name] for name in names}, iter([twice])).statistics
        calls = (key for key, values in seen.items() if len(values) == 2 and key in usual)
        return any(abs(seen[key][0] - usual[key].mean()) > UNUSUAL * usual[key].std() + 1e-6 for key in calls)

    @cached_property
    def _first(self) -> dict[str, Tensor]:
        return self._stacked(self.runs.others)

    @cached_property
    def _glance(self) -> tuple[dict[str, Law], dict[distribution.Key, distribution.Array]]:
        laws = self._laws({name: values[:4] for name, values in self._first.items() if name in self.ends})
        return laws, Summary.of(laws, batches({name: self._first[name][4:] for name in laws})).statistics

    # Its size

    def plan(self, thorough: bool) -> SamplePlan:
        calls = least = LEAST_CALLS if thorough else FEW_CALLS
        if thorough and self.names:
            wanted = max(map(self._wanted, self.names))
            room = MOST_ELEMENTS / sum(values[0].numel() for values in self._first.values())
            affordable = THOROUGH_SECONDS / self._seconds(MOST_CALLS) * MOST_CALLS
            calls = max(least, int(min(wanted, room, affordable, MOST_CALLS)))
        return SamplePlan(calls, least, self.window, self.names, self.runs.seeds, self._seconds(least))

    def _wanted(self, name: str) -> float:
        """The first runs show where elements vary together. They are too few to show that they vary little."""
        fit, others = self._first[name].chunk(2)
        law = self._laws({name: fit})[name]
        variance = float((law.scale.scores(others)[LEVEL].sum((1, 2)) / law.size).var())
        least = (1 / 4 if name in self.ends else 1 / 12) / law.size
        return max((ERRORS / AIM) ** 2 * max(variance, least), LEAST_LABELS / law.size if law.scale.labels else 0)

    def _counts(self, calls: int) -> tuple[int, int, int]:
        """The runs of the fit, of each variant, and of the test."""
        labels = any(name not in self.ends and is_discrete(self.runs.own.tensors[name].dtype) for name in self.names)
        fit = max(FIT_RUNS, min(MOST_FIT, calls * (LABEL_RUNS if labels else 1)))
        return fit, calls // 4 * 2, max(LEAST_RUNS, RUNS_A_CALL * calls)

    def _seconds(self, calls: int) -> float:
        fit, variant, test = self._counts(calls)
        return (fit + 4 * variant + test) * self.runs.seconds

    # The test

    def _yardstick(self, names: Sequence[str], calls: int, eps: float) -> Yardstick:
        if (key := (*names, calls, eps)) not in self._yardsticks:
            fitted, paired, tested = self._counts(calls)
            parts = list(self._made(range(fitted)))
            fit = {name: torch.cat([part[name] for part in parts]) for name in names}
            laws, seeds = self._laws(fit, eps), range(fitted, fitted + tested)
            variants = [self._made(seeds[:paired], nudged(self.runs.runner, at, eps)) for at in range(2)]
            variants += [self._made(seeds[:paired], ties=ties) for ties in (1, -1) if self.runs.draws.ranks]
            plain = Summary.of(laws, self._made(seeds[:paired]))
            slack = Slack.of(laws, plain, [Summary.of(laws, variant) for variant in variants], self.runs.draws.grain)
            self._yardsticks[key] = Yardstick(laws, Summary.of(laws, self._made(seeds)), slack)
        return self._yardsticks[key]

    def judge(self, sample: Sample, calls: int, precision: str | None) -> Comparison:
        """An output that the first call had, and a later one lacks or has in another shape, is not in the sample."""
        sample = {n: sample[n].double() for n in self.names if n in sample and sample[n].shape == self._shape(n, calls)}
        if lost := [name for name in self.names if name not in (*sample, *self.runs.runner.optional)]:
            return Comparison(Standing.UNCLEAR, reason=f"{lost[0]} changes its shape from call to call")
        if not sample:
            return Comparison(Standing.INSIDE, sampled=Sampled(calls, 0.0))
        eps = CHEAPER.get(precision, BF16).eps if precision else 0.0
        yardstick = self._yardstick([name for name in self.names if name in sample], calls, eps)
        theirs, ours = Summary.of(yardstick.laws, batches(sample)), yardstick.summary
        test = Test(yardstick.laws, theirs, ours, yardstick.slack)
        if not (found := test.mismatches()):
            sampled = Sampled(calls, max(map(test.bias, yardstick.laws)))
            if rare := [name for name in sample if not sample[name].isfinite().all() and _never_strays(name, ours)]:
                told = f"{rare[0]} has NaN or infinity in too few of {calls:,} calls to rule out chance"
                return Comparison(Standing.UNCLEAR, reason=told, sampled=sampled)
            if calls >= LEAST_CALLS and (rare := test.leave_the_range(OUT_OF_RANGE)):
                told = f"{rare[0]} leaves the reference's range in too few of {calls:,} calls to rule out chance"
                return Comparison(Standing.UNCLEAR, reason=told, sampled=sampled)
            return Comparison(Standing.INSIDE, test.score, sampled=sampled, gaps=self._gaps(sample))
        alike = test.are_alike(ALIKE)
        if alike and (why := self.runs.may_repeat):
            told = f"its calls are more alike than the reference's, and {why}"
            return Comparison(Standing.UNCLEAR, reason=told, sampled=Sampled(calls))
        frozen = [name for name in alike if all(same_bytes(sample[name][0], call) for call in sample[name])]
        told = f"is the same in all {calls:,} calls, and the reference's is drawn anew in each"
        found = tuple(Mismatch(each.output, told) if each.output in frozen else each for each in found)
        return Comparison(Standing.OUTSIDE, max(1.0, test.score), found, sampled=Sampled(calls))

    def _shape(self, name: str, calls: int) -> tuple[int, ...]:
        return calls, *self._first[name].shape[1:]

    def _gaps(self, sample: Sample) -> tuple[tuple[Code, str], ...]:
        cut = [name for name, values in sample.items() if values[0].numel() < self.runs.own.tensors[name].numel()]
        told = "the distribution of {} was judged in its first and last rows and columns alone"
        return ((Code.BUDGET, told.format(listed(cut, MOST_NAMED))),) if cut else ()


def _never_strays(name: str, ours: Summary) -> bool:
    return not ours.means[name, STRAY].any()
