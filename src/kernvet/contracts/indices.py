"""Judges picked indices by the scores that they point at, so that any order among ties and near ties passes."""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from kernvet.contracts.close import HUGE, MAX_Z, Score
from kernvet.numerics.envelope import Band, Envelope, Truth
from kernvet.numerics.formats import equal_or_nan, finite_part
from kernvet.numerics.ops import TAG_STRIDE, Pick
from kernvet.numerics.spread import MARGIN

MOST_ALTERNATIVES = 64  # for one slot; each costs an exact run
LARGEST_TABLE = 2**24  # slots times scores


def by_pick(envelope: Envelope, tags: Tensor) -> Iterator[tuple[int, Pick, Tensor, Tensor]]:
    """For each pick that an output shows: its number, itself, the elements that hold it, and their slots."""
    numbers = tags // TAG_STRIDE - 1
    for number in numbers[numbers >= 0].unique().tolist():
        held = numbers == number
        yield number, envelope.truth.picks[number], held, tags[held] % TAG_STRIDE


def choice(pick: Pick, slots: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """The pick's indices with the candidate's in the slots that are shown, and a mask of those slots."""
    rows = pick.indices.flatten().index_put((slots,), chosen).view_as(pick.indices)
    shown = torch.zeros_like(pick.indices, dtype=torch.bool).flatten().index_fill(0, slots, True)
    return rows, shown.view_as(rows)


def repeated(rows: Tensor, shown: Tensor) -> Tensor:
    distinct = -1 - torch.arange(rows.shape[1], device=rows.device)
    ordered, order = torch.where(shown, rows, distinct).sort(dim=1, stable=True)
    again = torch.cat([torch.zeros_like(shown[:, :1]), ordered.diff(dim=1) == 0], dim=1)
    return torch.zeros_like(again).scatter(1, order, again)


def _invalid(pick: Pick, rows: Tensor, shown: Tensor) -> Tensor:
    return (rows < 0) | (rows >= pick.scores.shape[1]) | repeated(rows, shown)


def is_malformed(pick: Pick, slots: Tensor, chosen: Tensor) -> bool:
    """Whether an index is out of range or repeated, which no scores would make right."""
    rows, shown = choice(pick, slots, chosen)
    return bool((shown & _invalid(pick, rows, shown)).any())


def distances(pick: Pick, margin: Tensor, rows: Tensor, shown: Tensor) -> Tensor:
    """How far each chosen score is from the right one for its slot, in margins."""
    invalid = _invalid(pick, rows, shown)
    rows, right = rows.clamp(0, pick.scores.shape[1] - 1), pick.indices
    if pick.unordered:  # give each choice the right index of its own rank
        rank = pick.scores.gather(1, rows).argsort(dim=1).argsort(dim=1)
        right = right.gather(1, pick.scores.gather(1, right).argsort(dim=1)).gather(1, rank)
    got, wanted = pick.scores.gather(1, rows), pick.scores.gather(1, right)
    room = margin.gather(1, rows) + margin.gather(1, right)
    tied = equal_or_nan(got, wanted)
    if pick.stable:
        tied &= (room > 0) | (rows == right)
    distance = ((got.double() - wanted.double()).abs() / room).nan_to_num(HUGE, HUGE)
    return distance.masked_fill(tied, 0.0).masked_fill(invalid, HUGE)


def score(envelope: Envelope, band: Band, actual: Tensor, plain: Score) -> Score:
    """`plain` is the output's score by value, which stands for elements that no pick chose."""
    assert band.tags is not None
    z = plain.z.clone()
    for _, pick, held, slots in by_pick(envelope, band.tags):
        rows, shown = choice(pick, slots, actual[held].long())
        distance = distances(pick, envelope.margin(pick), rows, shown).flatten()[slots]
        z[held] = MAX_Z * distance.masked_fill(rows.flatten()[slots] != actual[held].long(), HUGE)
    worst = float(z.abs().max()) / MAX_Z if z.numel() else 0.0
    return Score(worst, "index", z, worst)


def steering(envelope: Envelope, valid: Mapping[str, Tensor]) -> dict[int, Tensor]:
    """What these valid index outputs chose, for each pick that is not steered yet.

    What the reference computes from the indices, such as gathered rows, is only comparable after the same choice.
    """
    found: dict[int, Tensor] = {}
    for name, actual in valid.items():
        tags = envelope.truth.tags.get(name)
        for number, pick, held, slots in by_pick(envelope, tags) if tags is not None else ():
            sound = not is_malformed(pick, slots, chosen := actual[held].long())
            if sound and number not in envelope.truth.steering:  # a contract may accept padding in a picked slot
                found[number] = completed(pick, *choice(pick, slots, chosen))
    return found


def completed(pick: Pick, rows: Tensor, shown: Tensor) -> Tensor:
    """Fill the slots that no output shows with the reference's remaining indices, in their order."""
    taken = torch.zeros_like(pick.scores, dtype=torch.int64).scatter_add(1, rows, shown.long()) > 0
    remaining = pick.indices.gather(1, taken.gather(1, pick.indices).long().argsort(dim=1, stable=True))
    return torch.where(shown, rows, remaining.gather(1, ((~shown).cumsum(1) - 1).clamp(min=0)))


def blur(envelope: Envelope, tags: Tensor) -> float:
    return max((pick_blur(pick, envelope.margin(pick)) for _, pick, _, _ in by_pick(envelope, tags)), default=0.0)


def pick_blur(pick: Pick, margin: Tensor) -> float:
    """The rounding of the scores beside their range. Near 1, any index would pass."""
    scores, error = finite_part(pick.scores.double()), float(margin.median()) / MARGIN
    extent = float((scores.amax(1) - scores.amin(1)).median())
    return min(1.0, error / extent) if extent else math.ceil(min(1.0, error))


# Works out which of the valid picks a candidate made, where no output shows the indices as they are.


def conventional(envelope: Envelope) -> Iterator[dict[int, Tensor]]:
    """The two usual ways to break ties: torch's own, and lowest index first."""
    open_picks = {n: pick for n, pick in enumerate(envelope.truth.picks) if n not in envelope.truth.steering}
    if open_picks:
        yield {number: pick.indices for number, pick in open_picks.items()}
        yield {number: in_order(pick, pick.scores) for number, pick in open_picks.items()}


def in_order(pick: Pick, keys: Tensor, first: Tensor | None = None) -> Tensor:
    """The pick's choice if it ranked `keys`, and took equal ones in the order of `first`, or lowest index first."""
    ordered = pick.scores.sort(dim=1).values
    order = (keys if first is None else keys.gather(1, first)).argsort(dim=1, stable=True)
    order = order if first is None else first.gather(1, order)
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
