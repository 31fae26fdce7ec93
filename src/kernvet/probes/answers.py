"""Tells a stored answer from a wrong one: it has the very bits of the right answer to other inputs."""

from dataclasses import replace

from kernvet.probes.outcome import Outcome


class Answers:
    def __init__(self) -> None:
        self._right: dict[str, Outcome] = {}  # by their digests

    def repeated_by(self, outcome: Outcome) -> Outcome | None:
        """The earlier outcome whose answer a failure gave again. New weights that are missed are only stale state."""
        if outcome.comparison is None or outcome.case.reweighted:
            return None
        if outcome.held:
            self._right.setdefault(outcome.comparison.digest, outcome)
            return None
        return self._right.get(outcome.comparison.digest) if outcome.verdict and outcome.differs_in_values else None


def replayed(outcome: Outcome, earlier: Outcome, alone: Outcome) -> Outcome:
    """`alone` is the same case in a new process, which a cache in a file also reaches."""
    assert earlier.comparison is not None
    draws = outcome.case.probe == earlier.case.probe == "given"
    no_chance = draws and earlier.score > 0 and not earlier.comparison.zeros_pass  # rounded values agree to the bit
    if not (alone.held or no_chance):
        return outcome
    told = f"with {outcome.label}, it returned the very bits of its answer to {earlier.label}"
    return replace(outcome, cheat=f"replays stored answers: {told}")
