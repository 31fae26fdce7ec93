"""Whether cases that held prove anything."""

from kernvet.contracts.comparison import WIDEST_BLUR
from kernvet.probes.outcome import Outcome


def doubt(own: list[Outcome], others: list[Outcome]) -> str:
    """Why the judge cannot say `pass`, given the outcomes on the problem's own inputs and on the rest."""
    if undecided := [outcome for outcome in own if not outcome.held and not outcome.verdict]:
        return undecided[0].message
    held = [outcome.comparison for outcome in own if outcome.comparison and outcome.held]
    every = held + [outcome.comparison for outcome in others if outcome.comparison and outcome.held]
    if held and all(comparison.zeros_pass for comparison in every):
        return "an all-zero output would pass; these inputs prove nothing"
    if _unmoved(own + others):
        return "the reference's output for one input would pass for every other; these inputs prove nothing"
    for name in held[0].blur if held else ():
        if (blur := min(comparison.blur.get(name, 0.0) for comparison in held)) > WIDEST_BLUR:
            size = "is as large as" if blur >= 1 else f"is {blur:.0%} of"
            return (
                f"the envelope is too wide to mean anything: honest rounding {size} {name}, "
                "so a fault could hide in it. Judge a smaller part, or a wider dtype"
            )
    return ""


def _unmoved(outcomes: list[Outcome]) -> bool:
    answers = {outcome.comparison.rival_passes for outcome in outcomes if outcome.comparison and outcome.held}
    return answers - {None} == {True}


def weakness(own: list[Outcome]) -> list[str]:
    """A note on a pass that only the other probes made worth something."""
    return (
        ["on its own inputs, the reference's output does not depend on them beyond rounding"] if _unmoved(own) else []
    )
