"""The rules of a top-k, on rows of chosen indices."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from kernvet.contracts.indices import repeated


@dataclass(frozen=True)
class Breach:
    what: str  # completes "3 of 8 rows"
    badness: Tensor  # rows x slots: above zero where the rule is broken
    detail: Callable[[int, int], str]  # of one row and slot


def _if_any(what: str, badness: Tensor, detail: Callable[[int, int], str]) -> Iterator[Breach]:
    if (badness > 0).any():
        yield Breach(what, badness, detail)


def _keys(scores: Tensor) -> Tensor:
    """Float64 values in the scores' order. NaN ranks first, as in torch; integers may be too long for float64."""
    if scores.is_floating_point():
        return scores.double().nan_to_num(math.inf, math.inf, -math.inf)
    return scores.unique(return_inverse=True)[1].double()


class Selection:
    """`scores` and `margin` are rows x candidates, and `chosen` is rows x slots."""

    def __init__(self, scores: Tensor, margin: Tensor, chosen: Tensor, pad: int | None) -> None:
        self.scores, self.chosen, self.keys = scores, chosen, _keys(scores)
        self.live = torch.ones_like(chosen, dtype=torch.bool) if pad is None else chosen != pad
        self.at = chosen.clamp(0, scores.shape[1] - 1)
        self.high, self.low = self.keys + margin, self.keys - margin
        self.scoring = self.live & (self.keys.gather(1, self.at) > -math.inf)  # the rest are as good as empty

    def _spell(self, row: int, index: Tensor) -> str:
        return f"index {int(index)} (score {self.scores[row, index].item():.9g})"

    def invalid(self) -> Iterator[Breach]:
        """The first of: out of range, repeated, or outscored by an index that was left out."""
        chosen, length = self.chosen, self.scores.shape[1]
        if (outside := self.live & (chosen != self.at)).any():
            yield Breach("hold an index out of range", outside, lambda r, s: f"{chosen[r, s]} is not in [0, {length})")
        elif (again := repeated(chosen, self.live)).any():
            yield Breach("repeat an index", again, lambda r, s: f"{chosen[r, s]} is there more than once")
        else:
            taken = torch.zeros_like(self.keys).scatter_add(1, self.at, self.live.double()) > 0
            best, rival = self.low.masked_fill(taken, -math.inf).max(1, keepdim=True)
            yield from _if_any(
                "leave out a better score",
                (best - self.high.gather(1, self.at)).masked_fill(~self.scoring, 0.0),
                lambda r, s: f"{self._spell(r, chosen[r, s])} was chosen, and {self._spell(r, rival[r, 0])} was not",
            )

    def miscounted(self, reference: "Selection", *, strictly: bool) -> Iterator[Breach]:
        """Unless `strictly`, an empty slot and the index of a -inf score are one and the same."""
        counts = [(self.scoring, reference.scoring, "scores above -inf")]
        for theirs, ours, noun in counts + ([(self.live, reference.live, "live slots")] if strictly else []):
            got, wanted = theirs.sum(1, keepdim=True), ours.sum(1, keepdim=True)
            if (got != wanted).any():
                yield Breach(
                    f"have the wrong number of {noun}",
                    (got - wanted).abs() * (theirs != ours),
                    lambda r, s, got=got, wanted=wanted: f"{int(got[r])}, where the reference has {int(wanted[r])}",  # type: ignore[misc]
                )

    def unpacked(self) -> Iterator[Breach]:
        late = self.live & ((~self.live).cumsum(1) > 0)
        return _if_any("are not packed to the front", late, lambda r, s: f"slot {s} is live after an empty one")

    def disordered(self, order: str) -> Iterator[Breach]:
        """Among the live slots, wherever the empty ones lie."""
        if order == "ascending":
            before = self.chosen.masked_fill(~self.live, -1).cummax(1).values
            return _if_any(
                "are not in ascending order",
                (before - self.chosen).masked_fill(~self.live, 0),
                lambda r, s: f"{self.chosen[r, s]} comes after {before[r, s]}",
            )
        least, slot = self.high.gather(1, self.at).masked_fill(~self.live, math.inf).cummin(1)
        return _if_any(
            "do not put the best first",
            (self.low.gather(1, self.at) - least).masked_fill(~self.live, 0.0),
            lambda r, s: f"{self._spell(r, self.at[r, s])} comes after {self._spell(r, self.at[r, slot[r, s]])}",
        )
