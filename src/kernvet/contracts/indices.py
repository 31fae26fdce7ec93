"""Judges picked indices by the scores that they point at, so that any order among ties and near ties passes."""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from kernvet.contracts.close import HUGE, MAX_Z, Score
from kernvet.numerics.edges import MARGIN
from kernvet.numerics.envelope import Band, Envelope
from kernvet.numerics.formats import equal_or_nan, finite_part
from kernvet.numerics.picks import TAG_STRIDE, Pick


def by_pick(envelope: Envelope, tags: Tensor) -> Iterator[tuple[int, Pick, Tensor, Tensor]]:
    """For each pick that an output shows: its number, itself, the elements that hold it, and their slots."""
    numbers = tags // TAG_STRIDE - 1
    for number in numbers[numbers >= 0].unique().tolist():
        held = numbers == number
        yield number, envelope.truth.picks[number], held, tags[held] % TAG_STRIDE


def _choice(pick: Pick, slots: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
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
        rows, shown = _choice(pick, slots, actual[held].long())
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
            rows, shown = _choice(pick, slots, actual[held].long())
            sound = not (shown & _invalid(pick, rows, shown)).any()
            if sound and number not in envelope.truth.steering:  # a contract may accept padding in a picked slot
                found[number] = completed(pick, rows, shown)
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
