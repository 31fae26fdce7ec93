"""Works out which of the valid picks a candidate made, where no output shows the indices as they are."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from kernvet.contracts.indices import by_pick, completed, distances
from kernvet.numerics.envelope import Envelope, Truth
from kernvet.numerics.picks import Pick

MOST_ALTERNATIVES = 64  # for one slot; each costs an exact run
LARGEST_TABLE = 2**24  # slots times scores


def conventional(envelope: Envelope) -> Iterator[dict[int, Tensor]]:
    """The two usual ways to break ties: torch's own, and lowest index first."""
    open_picks = {n: pick for n, pick in enumerate(envelope.truth.picks) if n not in envelope.truth.steering}
    if open_picks:
        yield {number: pick.indices for number, pick in open_picks.items()}
        yield {number: _lowest_first(pick) for number, pick in open_picks.items()}


def _lowest_first(pick: Pick) -> Tensor:
    ordered, order = pick.scores.sort(dim=1, stable=True)
    wanted = pick.scores.gather(1, pick.indices)
    grouped, slots = wanted.sort(dim=1, stable=True)
    earlier = torch.arange(wanted.shape[1], device=wanted.device) - torch.searchsorted(grouped, grouped)
    places = (torch.searchsorted(ordered, grouped) + earlier).clamp(max=ordered.shape[1] - 1)
    return torch.empty_like(pick.indices).scatter(1, slots, order.gather(1, places))


def recovered(envelope: Envelope, actual: Mapping[str, Tensor]) -> dict[int, Tensor]:
    """The choice behind outputs such as `indices + offset` or `table[indices]`, for the first pick that has any.

    Each slot's valid alternatives are put through the reference, to see which gives the candidate's value. A row for
    which none does keeps the reference's own choice, and so will not match.
    """
    truth = envelope.truth
    shown = [(name, *found) for name, tags in truth.computed_tags.items() for found in by_pick(envelope, tags)]
    number = min((entry[1] for entry in shown if entry[1] not in truth.steering), default=None)
    if number is None or (options := _alternatives(truth.picks[number], envelope.margin(truth.picks[number]))) is None:
        return {}
    pick, fits = truth.picks[number], []
    visible = torch.zeros(pick.indices.numel(), dtype=torch.bool, device=options.device)
    for option in options:
        tried, misses = Truth(truth.run, {**truth.steering, number: option}).followed, torch.zeros_like(visible).long()
        for name, _, _, held, slots in (entry for entry in shown if entry[1] == number):
            if tried[name].shape != actual[name].shape:
                return {}
            misses.index_add_(0, slots, (tried[name] != actual[name])[held].long())
            visible[slots] = True
        fits.append((misses == 0).view_as(option))
    seen = visible.view_as(pick.indices)
    rows = _assigned(pick, options, torch.stack(fits), seen)
    valid = ((distances(pick, envelope.margin(pick), rows, seen) <= 1) | ~seen).all(1, keepdim=True)
    return {number: torch.where(valid, completed(pick, rows, seen), pick.indices)}


def _alternatives(pick: Pick, margin: Tensor) -> Tensor | None:
    """alternatives x rows x slots: the indices that each slot could validly hold, or None if they are too many."""
    if pick.indices.numel() * pick.scores.shape[1] > LARGEST_TABLE:
        return None
    wanted, scores = pick.scores.gather(1, pick.indices)[:, :, None], pick.scores[:, None]
    near = (scores == wanted) | (
        (scores - wanted).abs() <= margin[:, None] + margin.gather(1, pick.indices)[:, :, None]
    )
    near = near.any(1, keepdim=True).expand_as(near) if pick.unordered else near
    if (count := int(near.sum(2).max())) > MOST_ALTERNATIVES or not count:
        return None
    first = near.long().argsort(dim=2, descending=True, stable=True)[:, :, :count]
    return torch.where(near.gather(2, first), first, pick.indices[:, :, None]).permute(2, 0, 1).contiguous()


def _assigned(pick: Pick, options: Tensor, fits: Tensor, seen: Tensor) -> Tensor:
    """A distinct fitting index for each slot that is seen, where there is such a choice."""
    rows = pick.indices.tolist()
    for row, (indices, fitting) in enumerate(zip(*(t.permute(1, 2, 0).tolist() for t in (options, fits)), strict=True)):
        slots = seen[row].nonzero().flatten().tolist()
        allowed = {s: [i for i, fit in zip(indices[s], fitting[s], strict=True) if fit] for s in slots}
        holders: dict[int, int] = {}
        if all(_place(slot, allowed, holders, set()) for slot in slots):
            for index, slot in holders.items():
                rows[row][slot] = index
    return pick.indices.new_tensor(rows)


def _place(slot: int, allowed: Mapping[int, list[int]], holders: dict[int, int], visited: set[int]) -> bool:
    """One augmenting path of a bipartite matching."""
    for index in allowed[slot]:
        if index not in visited:
            visited.add(index)
            if index not in holders or _place(holders[index], allowed, holders, visited):
                holders[index] = slot
                return True
    return False
