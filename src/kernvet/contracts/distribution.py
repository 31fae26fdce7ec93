"""Whether a candidate's calls and a reference's runs come from one distribution.

Runs that take no part in the test give each element some scores from 0 to 1, and each call some statistics of those.
If both sides have one distribution, the candidate's calls are a random choice among all, however the elements of one
call depend on each other. Chernoff's bound holds for the mean of such a choice, at any size of sample, since
drawing without replacement only lowers a convex function's mean (Hoeffding, 1963).
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from kernvet.core.result import Mismatch
from kernvet.numerics.formats import as_real, finite_part

ALARM = 1e-9  # the chance that one sample rejects a right kernel; a check takes fewer than a thousand
TILTS = numpy.geomspace(0.05, 200, 40)  # each gives a bound, and the least counts
ROUNDING = 1e-3  # by which any mean of scores may differ, beyond what the reference's variants show
NOISE = 1e-6  # of float32 statistics
HEADROOM = 2.0  # times the difference that those variants make
NEARLY_ALWAYS = 1.645  # standard errors, which take a catch rate from one in two to 19 in 20
LEAST_SPREAD, LEAST_ULPS = 1e-3, 8  # of a float, beside its output's size and its own; what varies less is rounding
EVEN_SPREAD = 12**-0.5  # of scores that are uniform
BATCH = 2**20  # elements that are scored at once
LEVEL, STRAY, BEYOND = "level", "stray", "beyond"
NEIGHBOURS = 3  # earlier outputs of its shape with which an output is compared element by element
DIFFERENCE = "the mean square difference of two calls"
COVARIANCE, OVERLAP = "the covariance of two calls", "the largest covariance of two calls at one offset"

Array = NDArray[numpy.float64]
Scores = dict[str, Tensor]  # each of them calls x rows x columns
Sample = Mapping[str, Tensor]  # by output, likewise


def window(tensor: Tensor, most: int) -> Tensor:
    """As rows and columns of float64: the first and the last of each, up to so many elements."""
    values = torch.atleast_1d(as_real(tensor.detach()).squeeze())
    rows = values.reshape(-1, max(1, values.shape[-1]))
    rows = _ends(rows, 1, most // min(len(rows) or 1, 8))
    return _ends(rows, 0, max(1, most // rows.shape[1])).cpu()


def _ends(rows: Tensor, axis: int, most: int) -> Tensor:
    length, half = rows.shape[axis], most // 2
    return rows if length <= most else torch.cat([rows.narrow(axis, at, half) for at in (0, length - half)], axis)


# The bounds.


def log_chance(theirs: Array, ours: Array, slack: Array) -> Array:
    """For each column, of a mean as far from the other's as that of `theirs`, were the rows dealt out at random."""
    sign = numpy.sign(theirs.mean(0) - ours.mean(0))
    moved = theirs * sign - slack
    pool = numpy.concatenate([moved, ours * sign]) - moved.mean(0)
    pool /= pool.std(0) + 1e-300
    top = pool.max(0)
    tilted = (tilt * top + numpy.log(numpy.exp(tilt * (pool - top)).mean(0)) for tilt in TILTS)
    return numpy.minimum(0.0, math.log(2) + len(theirs) * numpy.min(list(tilted), axis=0))


def log_chance_of_each(theirs: Tensor, ours: Tensor, calls: int, runs: int, slack: float) -> Tensor:
    """The same for scores from 0 to 1, from their means alone."""
    moved = theirs.double() - (theirs - ours).clamp(-slack, slack)
    pooled = ((calls * moved + runs * ours) / (calls + runs)).clamp(1e-12, 1 - 1e-12)
    moved = moved.clamp(0, 1)
    divergence = torch.xlogy(moved, moved / pooled) + torch.xlogy(1 - moved, (1 - moved) / (1 - pooled))
    return math.log(2) - calls * divergence


def least_shift(ours: Array, calls: int, log_alarm: float) -> float:
    """Of one statistic's mean, that so many calls would show 19 times in 20."""
    shifts, like = numpy.geomspace(1e-5, 1, 120), ours[:calls] - ours[:calls].mean() + ours.mean()
    seen = log_chance(like[:, None] + shifts, numpy.tile(ours[:, None], len(shifts)), 0 * shifts) < log_alarm
    error = ours.std() * math.sqrt(1 / calls + 1 / len(ours))
    return float(shifts[seen][0] + NEARLY_ALWAYS * error) if seen.any() else 1.0


# How values become scores, for each kind of output. `stray` marks a value unlike any of the reference's.


class Scale(NamedTuple):
    scores: Callable[[Tensor], Scores]
    words: Mapping[str, str]  # for the mean of each
    counted: Tensor | None = None  # the elements that have scores, if not all
    continuous: bool = False
    labels: bool = False  # equal values mean something


def of_two_values(low: Tensor, high: Tensor, readable: Tensor) -> Scale:
    def scores(values: Tensor) -> Scores:
        below, above = (values - low).abs(), (values - high).abs()
        near = torch.minimum(below, above) <= (high - low).abs() / 3
        return {LEVEL: ((above < below) & readable).float(), STRAY: (~near & readable).float()}

    words = {LEVEL: "the rate of its random choices", STRAY: "the share of values that no random choice gives"}
    return Scale(scores, words, readable)


def of_labels(fit: Tensor) -> Scale:
    seen = fit.flatten(1).T.sort().values.contiguous()

    def ranks(among: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        below, above = (torch.searchsorted(among, values.contiguous(), right=right) for right in (False, True))
        return (below + above) / (2 * len(fit)), above - below

    counts, least, most = ranks(seen, seen)[1].sort().values, seen.min(), seen.max()

    def scores(values: Tensor) -> Scores:
        order, count = ranks(seen, values.flatten(1).T)
        found = {LEVEL: ranks(counts, count)[0], "order": order, STRAY: count == 0}
        beyond = ((values < least) | (values > most)).float()
        return {name: score.T.reshape(values.shape).float() for name, score in found.items()} | {BEYOND: beyond}

    words = {
        LEVEL: "the mean rank of its values by how likely they are",
        "order": "the mean rank of its values by size",
        STRAY: f"the share of values that {len(fit):,} other runs of the reference never gave",
        BEYOND: f"the share of values outside {least:g} to {most:g}",
    }
    return Scale(scores, words, labels=True)


def of_floats(fit: Tensor, eps: float) -> Scale:
    """Smooth, so that rounding moves no score far."""
    finite = finite_part(fit)
    middle, least, most = finite.mean(0), finite.amin(0), finite.amax(0)
    rounding = (LEAST_ULPS * eps * middle.abs()).clamp(min=LEAST_SPREAD * float(finite.square().mean().sqrt()) + 1e-300)
    spread, reach, always_finite = finite.std(0).maximum(rounding), most - least + rounding, fit.isfinite().all(0)

    def scores(values: Tensor) -> Scores:
        level = torch.special.ndtr(((finite_part(values) - middle) / spread).float())
        far = torch.where(values.isfinite(), (values < least - reach) | (values > most + reach), always_finite)
        return {LEVEL: level, "spread": (2 * level - 1).square(), STRAY: far.float()}

    words = {
        LEVEL: "the mean rank of its values by size",
        "spread": "the spread of its values, from 0 to 1",
        STRAY: "the share of values far outside the reference's range",
    }
    return Scale(scores, words, continuous=True)


# The statistics of one output's calls.


class Law:
    def __init__(self, scale: Scale, fit: Tensor) -> None:
        self.scale, scores = scale, scale.scores(fit)
        self.means = {name: score.mean(0) for name, score in scores.items()}
        counted = torch.ones_like(fit[0], dtype=torch.bool) if scale.counted is None else scale.counted
        self.size = max(1, int(counted.sum()))
        groups = {where: group & counted for where, group in _groups(finite_part(fit).mean(0), self.means[LEVEL])}
        self.groups = {where: group for where, group in groups.items() if not where or 0 < group.sum() < self.size}
        self.weights = torch.stack([group.flatten() / group.sum().clamp(min=1) for group in self.groups.values()], 1)
        self.weights = self.weights.float()
        self.fit = self.centred(scores)
        self.spread = math.sqrt(float(self.fit.square().mean(0).sum()) / self.size)

    def centred(self, scores: Scores) -> Tensor:
        """A label's size shows where rows share one uniform number."""
        name = "order" if self.scale.labels else LEVEL
        return scores[name] - self.means[name]

    def shares(self, scores: Scores) -> dict[str, Tensor]:
        means = {name: score.flatten(1) @ self.weights for name, score in scores.items()}
        return {
            self.scale.words[name] + where: mean[:, at]
            for name, mean in means.items()
            for at, where in enumerate(self.groups)
        }

    def patterns(self, values: Tensor, centred: Tensor) -> dict[str, Tensor]:
        flat, found = centred.flatten(1), dict[str, Tensor]()
        if (count := flat.shape[1]) > 1:
            lags = _lags(flat, flat)[:, 1 : count // 2 + 1] / self.size
            found["the covariance of neighbours"] = lags[:, 0]
            found["the largest covariance of elements at one distance"] = lags.abs().amax(1)
        if min(centred.shape[1:]) > 1:
            found["the variance between rows"] = centred.mean(2).square().mean(1)
            found["the variance between columns"] = centred.mean(1).square().mean(1)
        found["the variance between calls"] = (flat.sum(1) / self.size).square()
        for where, rows in ((" in a row", values), ("", values.flatten(1)[:, None])) if self.scale.labels else ():
            if rows.shape[2] > 1:
                found[f"the share of repeated values{where}"] = (rows.sort().values.diff() == 0).float().mean((1, 2))
        return found

    def between_calls(self, centred: Tensor) -> dict[str, Tensor]:
        """Each call is in one pair."""
        first, second = centred.flatten(1)[0::2], centred.flatten(1)[1::2]
        return {
            DIFFERENCE: (first - second).square().sum(1) / self.size,
            COVARIANCE: (first * second).sum(1) / self.size,
            OVERLAP: _lags(first, second).abs().amax(1) / self.size,
        }

    def likeness(self, centred: Tensor) -> Tensor:
        """Of each call to each run of the fit. Two outputs that follow the same draws are like the same runs."""
        return torch.nn.functional.normalize(centred.flatten(1) @ self.fit.flatten(1).T, dim=1)


def _groups(typical: Tensor, level: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Errors that cancel over a whole output mostly do not within one of these."""
    everywhere = torch.ones_like(typical, dtype=torch.bool)
    yield "", everywhere
    yield ", where it is negative,", typical < 0
    yield ", where it is positive,", typical > 0
    yield ", where that should be low,", level < level.quantile(1 / 3)
    yield ", where that should be high,", level > level.quantile(2 / 3)
    last_row, last_column = ~everywhere, ~everywhere
    last_row[-1], last_column[:, -1] = True, True
    yield ", in its last row,", last_row
    yield ", in its last column,", last_column


def _lags(first: Tensor, second: Tensor) -> Tensor:
    length = 2 * first.shape[1]
    return torch.fft.irfft(torch.fft.rfft(first, length) * torch.fft.rfft(second, length).conj(), length)


Key = tuple[str, str]  # an output, and the words for a statistic or the name of a score


@dataclass(frozen=True)
class Summary:
    """Of an even number of calls."""

    calls: int
    statistics: dict[Key, Array]  # a value for each call, or for each pair
    means: dict[Key, Tensor]  # of each element's scores

    @classmethod
    def of(cls, laws: Mapping[str, Law], batches: Iterator[Sample]) -> "Summary":
        calls, parts, sums = 0, dict[Key, list[Tensor]](), dict[Key, Tensor]()
        for batch in batches:
            first: tuple[str, Tensor] | None = None
            earlier: dict[str, Tensor] = {}
            for name, law in laws.items():
                scores = law.scale.scores(batch[name])
                centred = law.centred(scores)
                found = law.shares(scores) | law.patterns(batch[name], centred) | law.between_calls(centred)
                if first:
                    found[f"its agreement with {first[0]} on the draws"] = (law.likeness(centred) * first[1]).sum(1)
                elif len(laws) > 1:
                    first = name, law.likeness(centred)
                for other in [other for other, its in earlier.items() if its.shape == centred.shape][-NEIGHBOURS:]:
                    found[f"its covariance with {other}"] = (centred * earlier[other]).sum((1, 2)) / law.size
                earlier[name] = centred
                for words, values in found.items():
                    parts.setdefault((name, words), []).append(values)
                sums |= {(name, kind): s.sum(0).double() + sums.get((name, kind), 0) for kind, s in scores.items()}
            calls += len(batch[name])
        statistics = {key: torch.cat(values).double().numpy() for key, values in parts.items()}
        return cls(calls, statistics, {key: total / calls for key, total in sums.items()})


def batches(sample: Sample) -> Iterator[Sample]:
    calls = min(map(len, sample.values()))
    step = 2 * max(1, BATCH // sum(2 * values[0].numel() for values in sample.values()))
    return ({name: values[at : at + step] for name, values in sample.items()} for at in range(0, calls, step))


# The test.


@dataclass(frozen=True)
class Slack:
    """How far honest rounding, and another order among ties, may move each statistic and each element's scores."""

    statistics: dict[Key, float]
    elements: dict[Key, float]

    @classmethod
    def of(cls, laws: Mapping[str, Law], plain: Summary, variants: Sequence[Summary], grain: float) -> "Slack":
        """The variants are runs with the seeds of `plain`. `grain` is the step of the reference's uniform numbers."""
        moved = {
            key: HEADROOM * torch.stack([(variant.means[key] - mean).abs() for variant in variants]).amax(0)
            for key, mean in plain.means.items()
        }
        floors = {key: NOISE if key[1] in (STRAY, BEYOND) else ROUNDING + grain for key in moved}
        statistics = {
            key: NOISE + HEADROOM * max(abs(float((other.statistics[key] - own).mean())) for other in variants)
            for key, own in plain.statistics.items()
        }
        for name, law in laws.items():
            each = {kind: (by + floors[name, kind])[None].float() for (of, kind), by in moved.items() if of == name}
            shares = {(name, words): float(share) for words, share in law.shares(each).items()}
            squared = 2 * (float(each[LEVEL].square().mean()) + ROUNDING * law.spread)
            statistics |= {key: shares.get(key, slack + squared) for key, slack in statistics.items() if key[0] == name}
        return cls(statistics, {key: float(by.max()) + floors[key] for key, by in moved.items()})


class Test:
    def __init__(self, laws: Mapping[str, Law], theirs: Summary, ours: Summary, slack: Slack) -> None:
        self.laws, self.theirs, self.ours, self.slack = laws, theirs, ours, slack
        self.log_alarm = math.log(ALARM / 2 / len(ours.statistics))
        self.chances: dict[Key, float] = {}
        for length in {len(values) for values in ours.statistics.values()}:
            keys = [key for key, values in ours.statistics.items() if len(values) == length]
            sides = (numpy.stack([side.statistics[key] for key in keys], 1) for side in (theirs, ours))
            found = log_chance(next(sides), next(sides), numpy.array([slack.statistics[key] for key in keys]))
            self.chances |= dict(zip(keys, found.tolist(), strict=True))

    @property
    def score(self) -> float:
        """Above 1 where a statistic rejects. It grows about as the bias does."""
        return math.sqrt(max(0.0, min(self.chances.values()) / self.log_alarm))

    def are_alike(self, log_chance: float) -> list[str]:
        """The outputs in which two of the candidate's calls differ less than two of the reference's."""
        keys = [key for key in self.chances if key[1] == DIFFERENCE and self.chances[key] < log_chance]
        return [key[0] for key in keys if self.theirs.statistics[key].mean() < self.ours.statistics[key].mean()]

    def leave_the_range(self, log_chance: float) -> list[str]:
        """The outputs with labels that are less or more than any of the reference's, as an index past the end is."""
        keys = ((name, law.scale.words[BEYOND]) for name, law in self.laws.items() if law.scale.labels)
        return [key[0] for key in keys if self.chances[key] < log_chance and not self.ours.statistics[key].any()]

    def mismatches(self) -> tuple[Mismatch, ...]:
        found = (self._of_statistics(name) or self._of_elements(name) for name in self.laws)
        return tuple(filter(None, found))

    def _of_statistics(self, name: str) -> Mismatch | None:
        """The plainest that rejects. Calls that depend on each other can make any do so."""
        keys = [key for key, chance in self.chances.items() if key[0] == name and chance < self.log_alarm]
        if not keys:
            return None
        key = (name, OVERLAP) if (name, OVERLAP) in keys and (name, COVARIANCE) not in keys else keys[0]
        key = (name, DIFFERENCE) if (name, DIFFERENCE) in keys and self._repeats(name) else key
        theirs, ours = (float(side.statistics[key].mean()) for side in (self.theirs, self.ours))
        return Mismatch(
            name, f"{key[1]} is {theirs:.4g}, and the reference's is {ours:.4g}{self._odds(self.chances[key])}"
        )

    def _repeats(self, name: str) -> bool:
        theirs, ours = (side.statistics[name, DIFFERENCE].mean() for side in (self.theirs, self.ours))
        return bool(theirs < ours / 2)

    def _of_elements(self, name: str) -> Mismatch | None:
        log_alarm = math.log(ALARM / 2 / sum(mean.numel() for mean in self.ours.means.values()))
        for kind, words in self.laws[name].scale.words.items():
            theirs, ours = self.theirs.means[name, kind].flatten(), self.ours.means[name, kind].flatten()
            slack = self.slack.elements[name, kind]
            chances = log_chance_of_each(theirs, ours, self.theirs.calls, self.ours.calls, slack)
            if (chance := float(chances[at := int(chances.argmin())])) < log_alarm:
                count = int((chances < log_alarm).sum())
                where = "in one element" if count == 1 else f"in the worst of {count:,} elements"
                told = f"{where}, {words} is {theirs[at]:.4g}, and the reference's is {ours[at]:.4g}"
                return Mismatch(name, told + self._odds(chance))
        return None

    def _odds(self, log_chance: float) -> str:
        return f" (over {self.theirs.calls:,} calls; p < 1e{math.ceil(log_chance / math.log(10))})"

    def bias(self, name: str) -> float:
        """The smallest, in a probability, that this test shows 19 times in 20 if it is common to the elements."""
        law = self.laws[name]
        key = name, law.scale.words[LEVEL]
        shift = least_shift(self.ours.statistics[key], self.theirs.calls, self.log_alarm) + self.slack.statistics[key]
        if law.scale.continuous:  # where rounding hides the randomness, the scores hardly move
            return min(1.0, shift * max(1.0, EVEN_SPREAD / (law.spread + 1e-12)))
        unknown = float(self.ours.statistics[name, law.scale.words[STRAY]].mean())  # too rare to have a likelihood
        return min(1.0, shift / max(1 - unknown, 1e-12) ** 2)
