"""What a mismatch looks like. A look is named only if undoing it leaves the output inside its limits."""

from kernvet.contracts.looks import fills, moves, places, scales
from kernvet.contracts.looks.evidence import Evidence, Look


def find(evidence: Evidence) -> Look | None:
    """What the wrong values are, and where; the word names the first, if both are known."""
    place, part = places.confined(evidence) or (None, evidence)
    fill = fills.unwritten(evidence, evidence.wrong)
    if fill := fill if fill and evidence.rest_is_inside(evidence.wrong) else fills.zero(evidence):
        return Look(fill.word, f"{fill.sentence}; {place.sentence}") if place else fill
    if place is None:
        return scales.scaled(evidence) or moves.moved(evidence)
    if scale := scales.scaled(part):
        return Look(scale.word, f"{place.sentence}, where {scale.sentence}")
    return place
