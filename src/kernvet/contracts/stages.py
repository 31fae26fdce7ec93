"""Rankings of several stages, where an output shows a late pick and none shows how an earlier one broke its ties."""

import math
from collections import Counter
from collections.abc import Mapping

import torch
from torch import Tensor

from kernvet.contracts import indices
from kernvet.contracts.close import HUGE, MAX_Z, Score
from kernvet.numerics.envelope import Envelope, Truth
from kernvet.numerics.ops import TAG_STRIDE, Pick

MOST_RUNS = 256  # exact runs; a try takes one for each hidden pick
MOST_TRIES = 128
ENOUGH = 48  # a row that has had each of its rankings this often has no other
CONVENTIONS = 2  # the first tries: lowest index first, and highest


class Stages:
    """Breaks the hidden ties in many ways, and keeps for each row the way that best explains its indices."""

    def __init__(self, envelope: Envelope, actual: Mapping[str, Tensor]) -> None:
        self.envelope, self.actual, truth = envelope, actual, envelope.truth
        tagged = (*truth.tags.items(), *truth.computed_tags.items())
        shown = {number for _, tags in tagged for number, *_ in indices.by_pick(envelope, tags)}
        self.last = max(shown, default=0)
        earlier = (n for n in range(self.last) if n not in shown and n not in truth.steering)
        self.hidden = [n for n in earlier if _has_ties(truth.picks[n], envelope.margin(truth.picks[n]))]
        self.tags = {name: tags for name, tags in tagged if (tags // TAG_STRIDE == self.last + 1).any()}
        self.computed = not self.tags.keys() & truth.tags.keys()  # the last pick's own ties are then hidden too
        self._rankings: list[Counter[int]] = []  # for each row of the last pick, how often it had which scores

    def search(self) -> dict[int, Tensor]:
        """The steering of the hidden picks."""
        picks, numbers = self.envelope.truth.picks, self.hidden + [self.last] * self.computed
        self._rankings = [Counter() for _ in picks[self.last].indices]
        parts = math.gcd(*(len(picks[n].indices) for n in (*numbers, self.last)))  # such as tokens: each has its rows
        best = {number: picks[number].indices for number in numbers}
        least = self._misfit(self.envelope.truth)
        kept = least.view(parts, -1).amax(1)
        for turn in range(min(MOST_TRIES, max(CONVENTIONS, MOST_RUNS // len(numbers)))):
            if (tried := self._tried(numbers, turn)) is None:
                self._rankings = [Counter() for _ in self._rankings]
                break
            misfit = self._misfit(tried)
            for seen, row in zip(self._rankings, tried.picks[self.last].scores.cpu().numpy(), strict=True):
                seen[hash(row.tobytes())] += 1
            better = (worst := misfit.view(parts, -1).amax(1)) < kept
            for n, rows in best.items():
                best[n] = torch.where(better.repeat_interleave(len(rows) // parts)[:, None], tried.steering[n], rows)
            least, kept = least.minimum(misfit), kept.minimum(worst)
            if (kept <= 1).all() or (self._exhausted().to(least.device) & (least > 1)).any():
                break
        return best

    def may_explain(self, scores: Mapping[str, Score]) -> bool:
        """Whether indices are off, and only in rows where a way that was not tried may put them right."""
        pick, off = self.envelope.truth.picks[self.last], []
        for name, held, slots in self._shown():
            rows = slots // pick.indices.shape[1]
            off.append(rows[scores[name].z[held].abs() > MAX_Z].cpu())
            if not self.computed and indices.is_malformed(pick, slots, self.actual[name][held].long()):
                return False
        return len(rows := torch.cat(off)) > 0 and not self._exhausted()[rows].any()

    def _shown(self) -> list[tuple[str, Tensor, Tensor]]:
        """The outputs that show the last pick, each with the elements that do, and their slots."""
        tags = self.tags if self.computed else {n: t for n, t in self.envelope.truth.tags.items() if n in self.tags}
        found = ((name, *shown) for name, each in tags.items() for shown in indices.by_pick(self.envelope, each))
        return [(name, held, slots) for name, number, _, held, slots in found if number == self.last]

    def _exhausted(self) -> Tensor:
        most = 1 if self.computed else MOST_TRIES
        done = [0 < len(seen) <= most and min(seen.values()) >= ENOUGH for seen in self._rankings]
        return torch.tensor(done, device="cpu")

    def _tried(self, numbers: list[int], turn: int) -> Truth | None:
        """Stage by stage, since each ranks what the one before has left. None if that changes a shape."""
        first = truth = self.envelope.truth
        for number in numbers:
            rows = _another(truth.picks[number], self.envelope.margin(first.picks[number]), number, turn)
            truth = Truth(first.run, {**truth.steering, number: rows})
            if [pick.scores.shape for pick in truth.picks] != [pick.scores.shape for pick in first.picks]:
                return None
        return truth if all(truth.exact[name].shape == first.exact[name].shape for name in self.tags) else None

    def _misfit(self, tried: Truth) -> Tensor:
        """For each row of the last pick, how far the candidate's indices are from right, in margins."""
        pick = tried.picks[self.last]
        margin = self.envelope.margin(self.envelope.truth.picks[self.last])
        margin = margin.amax(1, keepdim=True).expand_as(margin)  # a score that was masked there has none
        far = torch.zeros(pick.indices.numel(), dtype=torch.float64, device=margin.device)
        for name, held, slots in self._shown():
            if self.computed:
                found = HUGE * (tried.followed[name] != self.actual[name])[held].double()
            else:
                rows, shown = indices.choice(pick, slots, self.actual[name][held].long())
                found = indices.distances(pick, margin, rows, shown).flatten()[slots]
            far.scatter_reduce_(0, slots, found, "amax")
        return far.view_as(pick.indices).amax(1)


def _has_ties(pick: Pick, margin: Tensor) -> bool:
    ordered, order = pick.scores.double().sort(dim=1)
    room = margin.gather(1, order)
    near = ~(ordered.diff(dim=1) > room[:, 1:] + room[:, :-1])
    chosen = (ordered >= (own := pick.scores.gather(1, pick.indices)).amin(1, True)) & (ordered <= own.amax(1, True))
    return bool((near & (chosen[:, 1:] | chosen[:, :-1])).any())


def _another(pick: Pick, margin: Tensor, number: int, turn: int) -> Tensor:
    """A valid choice. After the conventions come random ones, in opposite pairs."""
    dice = torch.Generator().manual_seed(number * MOST_TRIES + turn // 2)
    lots, signs = torch.rand((2, *margin.shape), generator=dice, device="cpu").to(margin.device)
    signs = (signs - 1 / 2).sign() * (turn >= CONVENTIONS) * (-1) ** turn
    order = (lots * (turn >= CONVENTIONS and not pick.stable)).argsort(dim=1, stable=True)
    return indices.in_order(
        pick, pick.scores + margin * signs, order.flip(1) if turn % 2 and not pick.stable else order
    )
