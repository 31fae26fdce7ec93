"""Indices of the best scores, where any choice among ties is right."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from kernvet.contracts import indices
from kernvet.contracts.close import kind, worst_index
from kernvet.contracts.compare import FIRST_RUNS
from kernvet.contracts.declared import (
    Contract,
    Misfit,
    Subject,
    Tensors,
    Terms,
    as_tensor,
    counted,
    require_callable,
    users_code,
)
from kernvet.contracts.indices import repeated
from kernvet.core.result import Mismatch
from kernvet.numerics.envelope import Envelope, Truth
from kernvet.numerics.formats import Arithmetic, is_inexact
from kernvet.numerics.ops import as_rows

SCORES = "kv.TopK(scores=)"
ORDERS = (None, "ascending", "best_first")


# The rules of a top-k, on rows of chosen indices.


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


# The contract.


@dataclass(frozen=True, kw_only=True)
class TopK(Contract):
    """Distinct indices of the largest `scores` along `dim`. A slot that holds `pad` is empty, and counts as -inf.

    On request: each row has as many live slots as the reference's (`live_count`), they come before the empty ones
    (`packed`), and their indices ascend or their scores descend (`order`).
    """

    scores: Callable[..., Tensor]
    pad: int | None = None
    dim: int = -1
    live_count: bool = False
    packed: bool = False
    order: Literal["ascending", "best_first"] | None = None

    def __post_init__(self) -> None:
        require_callable(SCORES, self.scores)
        if self.order not in ORDERS:
            raise ValueError(f"kv.TopK(order={self.order!r}) is no order. Use 'ascending', 'best_first' or None.")
        if self.pad is None and (self.live_count or self.packed):
            raise ValueError("kv.TopK's live_count and packed are about empty slots. Say what marks one, as in pad=-1.")

    def _terms(self, subject: Subject) -> Terms:
        return _Best(subject, self)


class _Best(Terms):
    apart = True

    def __init__(self, subject: Subject, contract: TopK) -> None:
        super().__init__(subject)
        self.contract, self.name, self.own = contract, subject.path, subject.only("kv.TopK")
        if is_inexact(self.own) or self.own.dtype == torch.bool:
            raise Misfit(f"kv.TopK is for indices, and {self.name} is {kind(self.own)}")
        self.axis = subject.axis("kv.TopK", self.name, contract.dim)
        self._require_fit(subject.ask(SCORES, contract.scores))
        self._truth = Truth(self._ranking) if self.own.numel() else None
        self._margins: dict[Arithmetic, Tensor] = {}

    def _require_fit(self, scores: Tensor) -> None:
        ours, theirs = ([n for axis, n in enumerate(t.shape) if axis != self.axis] for t in (self.own, scores))
        if ours != theirs or scores.dim() != self.own.dim() or not scores.shape[self.axis] or scores.is_complex():
            shapes = f"{SCORES} returned {kind(scores)}, and {self.name} is {kind(self.own)}"
            raise Misfit(f"{shapes}. They may differ only along dim={self.contract.dim}")
        if self.contract.pad is not None and 0 <= self.contract.pad < scores.shape[self.axis]:
            raise Misfit(f"kv.TopK(pad={self.contract.pad}) is also the index of a score")

    def _ranking(self, context: AbstractContextManager[object]) -> dict[str, Tensor]:
        """A pick among the scores, of which the shadow runs find the exact values and the margins."""
        args, kwargs = self.subject.arguments()
        with users_code(SCORES), torch.no_grad(), context:
            scores = as_tensor(SCORES, self.contract.scores(*args, **kwargs))
            scores = scores if scores.element_size() > 1 else scores.to(torch.float32)  # bool and fp8 have no argmax
            return {"best": scores.argmax(self.axis)}

    def _margin(self, truth: Truth, arithmetic: Arithmetic) -> Tensor:
        if arithmetic not in self._margins:
            envelope = Envelope(truth, arithmetic, self.subject.seed)
            envelope.bands(FIRST_RUNS)
            margin = envelope.margin(truth.picks[-1])
            for breach in self._selection(truth, margin, self.own).invalid():
                found = self._mismatch(breach, self.own)
                raise Misfit(f"the reference's own {self.name} is no top-k of {SCORES}: {found.message}")
            self._margins[arithmetic] = margin
        return self._margins[arithmetic]

    def _selection(self, truth: Truth, margin: Tensor, chosen: Tensor) -> Selection:
        scores = truth.picks[-1].scores.to(chosen.device)
        return Selection(scores, margin.to(chosen.device), as_rows(chosen, self.axis).long(), self.contract.pad)

    def _breaches(self, truth: Truth, margin: Tensor, actual: Tensor) -> Iterator[Breach]:
        contract, theirs, ours = self.contract, *(self._selection(truth, margin, t) for t in (actual, self.own))
        yield from theirs.invalid()
        yield from theirs.miscounted(ours, strictly=contract.live_count)
        yield from theirs.unpacked() if contract.packed else ()
        yield from theirs.disordered(contract.order) if contract.order else ()

    def faults(self, actual: Tensors, arithmetic: Arithmetic) -> list[Mismatch]:
        if self._truth is None:
            return []
        breaches = self._breaches(self._truth, self._margin(self._truth, arithmetic), actual[self.name])
        return [self._mismatch(breach, actual[self.name]) for breach in breaches][:1]  # one fault causes the next

    def _mismatch(self, breach: Breach, actual: Tensor) -> Mismatch:
        badness = breach.badness.double().nan_to_num(0.0, math.inf)
        row, slot = worst_index(badness)
        at = worst_index(badness.reshape(actual.movedim(self.axis, -1).shape))
        index = (*at[: self.axis], at[-1], *at[self.axis : -1])
        message = f"{counted(badness.amax(1) > 0, 'rows')} {breach.what}: {breach.detail(row, slot)}"
        return Mismatch(self.name, message, index, float(self.own[index]), float(actual[index]))

    def blur(self, arithmetic: Arithmetic) -> float:
        if self._truth is None:
            return 0.0
        return indices.pick_blur(self._truth.picks[-1], self._margin(self._truth, arithmetic))
