"""Reads a candidate's random choices from its outputs, so that the reference can be made to choose alike.

An output shows them if each element has one value at a draw's low end, another at its high end, and no third. So it is
with dropout and whatever follows it element by element, and with stochastic rounding. Runs of the reference find which
draw that is, and prove it. Behind a norm or a softmax, where an element only mostly follows its own draw, they are
searched for.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from kernvet.numerics.draws import Quantiles, Source
from kernvet.numerics.formats import as_real, equal_or_nan, finite_part, is_discrete
from kernvet.oracle.randomness.runs import Runs, at_one, nudged

TOSSES, FEW_DRAWS = 3, 256  # runs with random choices prove a reading; it takes eight times as many for so few draws
TAILS = [end for bits in (3, 6, 10, 14, 18) for end in (2.0**-bits, 1 - 2.0**-bits)]  # where rare values lie
CLEAR = 4  # times what rounding moves them, two values must be apart to be told apart
CLEAR_ULPS = 8
PARTS, SETTLED = 4, 1 / 4  # a round of a search turns the open draws in so many runs, and settles this share of them
SEARCH_SECONDS = 1.5  # counted

Tensors = Mapping[str, Tensor]


def chosen(choices: Tensor) -> Quantiles:
    return lambda start, count: choices[start : start + count].double()


class Ends(NamedTuple):
    low: Tensor
    high: Tensor
    readable: Tensor  # the two are farther apart than rounding could take them
    draw: Tensor  # the number of the one that each element follows


@dataclass(frozen=True)
class Reading:
    choices: Tensor  # for each draw, whether it is at its high end
    unread: Tensor  # no output shows these


class Choices:
    def __init__(self, runs: Runs) -> None:
        self.runs, self.count = runs, runs.draws.count
        names = [name for name, source in runs.sources.items() if source is Source.SETTABLE]
        try:
            self.ends = self._ends(names) if names and self.count else {}
        except (RuntimeError, ValueError, IndexError, AssertionError):  # at an end, where it hardly ever is
            self.ends = {}

    def outputs(self, quantiles: Quantiles, nudge: int | None = None) -> dict[str, Tensor]:
        calls = None if nudge is None else nudged(self.runs.runner, nudge)
        made = self.runs.under(quantiles=quantiles, calls=calls).outputs(nullcontext())
        if made.kinds != self.runs.own.kinds:
            raise ValueError("its outputs have other shapes")
        return _real(made.tensors)

    def _ends(self, names: list[str]) -> dict[str, Ends]:
        low, high = self.outputs(at_one(0.0)), self.outputs(at_one(1.0))
        names = [name for name in names if not equal_or_nan(low[name], high[name]).all()]
        for run in self._usual_runs():
            names = [n for n in names if (equal_or_nan(run[n], low[n]) | equal_or_nan(run[n], high[n])).all()]
            if not names:
                return {}
        draws = {name: torch.zeros_like(low[name], dtype=torch.int64) for name in names}
        for bit in range((self.count - 1).bit_length()):
            run = self.outputs(chosen(torch.arange(self.count, device="cpu") >> bit & 1))
            draws = {name: draw | (~equal_or_nan(run[name], low[name])).long() << bit for name, draw in draws.items()}
        draws = {name: draw for name, draw in draws.items() if draw.max() < self.count}
        for toss in range(TOSSES * (8 if self.count < FEW_DRAWS else 1)):
            run = self.outputs(chosen(choices := self.tossed(toss)))
            follows = {name: torch.where(choices[draw], high[name], low[name]) for name, draw in draws.items()}
            draws = {name: draw for name, draw in draws.items() if equal_or_nan(run[name], follows[name]).all()}
        others = [(self.outputs(at_one(0.0), at), self.outputs(at_one(1.0), at)) for at in range(2 * bool(draws))]
        ends = {}
        for name, draw in draws.items():
            moves = ((below[name] - low[name]).abs() + (above[name] - high[name]).abs() for below, above in others)
            if (readable := self._readable(name, low[name], high[name], torch.maximum(*moves))).any():
                ends[name] = Ends(low[name], high[name], readable, draw)
        return ends

    def _usual_runs(self) -> Iterator[dict[str, Tensor]]:
        yield from (_real(run.tensors) for run in self.runs.others)
        yield from (self.outputs(at_one(tail)) for tail in (TAILS if self.runs.draws.uniform else ()))

    def _readable(self, name: str, low: Tensor, high: Tensor, moved: Tensor) -> Tensor:
        """Neighbouring floats can be told apart only if most are such, as in a rounding."""
        gap, dtype = (high - low).abs(), self.runs.own.tensors[name].dtype
        apart = gap.isfinite() & (gap > CLEAR * moved)
        if is_discrete(dtype):
            return apart
        wide = apart & (gap > CLEAR_ULPS * torch.finfo(dtype).eps * torch.maximum(low.abs(), high.abs()))
        return wide if 2 * wide.sum() >= apart.sum() else apart

    def tossed(self, number: int) -> Tensor:
        return torch.rand(self.count, generator=torch.Generator().manual_seed(number), device="cpu") < 1 / 2

    def read(self, outputs: Tensors) -> Reading:
        """Where several elements follow one draw, each has a say as large as its two values are apart."""
        votes = torch.zeros(self.count, dtype=torch.float64, device="cpu")
        unread = torch.ones(self.count, dtype=torch.bool, device="cpu")
        for name in (name for name in self.ends if name in outputs):
            (low, high, readable, draw), values = self.ends[name], as_real(outputs[name]).cpu()
            lean = finite_part((values - low).abs() - (values - high).abs()) / finite_part(high - low).abs().mean()
            lean = torch.where(low.isfinite() & high.isfinite(), lean, 2.0 * equal_or_nan(values, high) - 1)
            votes.index_add_(0, draw.flatten(), torch.where(equal_or_nan(low, high), 0.0, lean).flatten())
            unread[draw[readable]] = False
        return Reading(votes > 0, unread)

    def can_search(self, name: str) -> bool:
        own, runs = self.runs.own.tensors[name], self.runs
        affordable = self._search_runs * runs.seconds <= SEARCH_SECONDS
        return affordable and runs.sources[name] is Source.SETTABLE and own.numel() == self.count > 1

    @property
    def _search_runs(self) -> float:
        return math.log(max(1, self.count), 1 / (1 - SETTLED)) * (PARTS + 1)

    def search(self, name: str, output: Tensor, start: Tensor | None = None) -> Tensor:
        """The choices that come nearest, if each element mostly follows the draw of its own number. Only a proposal.

        Turning a draw moves the other elements a little, so those that matter most are settled first, and left alone.
        """
        wanted, choices = as_real(output).cpu().flatten(), self.tossed(0) if start is None else start
        order = torch.randperm(self.count, generator=torch.Generator().manual_seed(0), device="cpu")

        def made(choices: Tensor) -> Tensor:
            return self.outputs(chosen(choices))[name].flatten()

        for keep in (1.0, 1.0, *[1 - SETTLED] * self.count):
            usual, moves = made(choices), torch.zeros(self.count, dtype=torch.float64, device="cpu")
            for part in order.chunk(PARTS):
                moves[part] = (made(choices.index_put((part,), ~choices[part])) - usual)[part]
            choices = choices ^ ((wanted - usual - moves).abs() < (wanted - usual).abs())
            small = finite_part(moves[order]).abs().argsort()[: int(keep * len(order))]
            if not len(order := order[small.sort().values]):
                break
        return choices

    def play(self, reading: Reading, shown: Tensors) -> dict[str, float]:
        """How far each output can be from where this reading puts it, for a candidate that is right."""
        usual, other = self.outputs(chosen(reading.choices)), self.runs.others[0].tensors
        flips = (reading.unread, reading.unread & self.tossed(0)) if reading.unread.any() else ()
        pairs = [(usual, self.outputs(chosen(reading.choices ^ flipped))) for flipped in flips]
        pairs.append((_real(other), self.outputs(chosen(self.read({name: other[name] for name in shown}).choices))))
        return {name: max(distance(first[name], second[name]) for first, second in pairs) for name in usual}


def distance(first: Tensor, second: Tensor) -> float:
    first, second = as_real(first).cpu(), as_real(second).cpu()
    gaps = (first - second).masked_fill(equal_or_nan(first, second), 0)
    return float(gaps.nan_to_num(torch.inf, torch.inf, torch.inf).norm())


def _real(tensors: Tensors) -> dict[str, Tensor]:
    return {name: as_real(tensor).cpu() for name, tensor in tensors.items()}
