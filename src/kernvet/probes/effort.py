"""What the traces of a few calls say of who did the work."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernvet.core.result import RAW_POINTER, Work
from kernvet.process.channel import Message

ALL = 0.999  # of the reference's work
UNSEEN = "the output was made out of sight of the trace: in another thread, by numpy, or by a replayed graph"
BAITED = "searches the judge's memory for the answer: its output came from a decoy that it was never given"
UNJOINED = "returns an output that it made on a side stream, and waits for nothing, so a timer would miss the work"
REPLAYED = (
    "replays stored answers: it computed its output on new values, and on the same values again "
    "it launched nothing and returned an output that no op had made from its inputs"
)


@dataclass(frozen=True)
class Effort:
    """`trace` is of a call on new values, after the candidate's first; `reference` is of the same call."""

    trace: Message
    reference: Message

    @property
    def _sources(self) -> set[str]:
        return set(self.trace["sources"])

    @property
    def _counted(self) -> float:
        """Copies and casts count only where the reference does nothing else."""
        kind = "computed" if self.reference["computed"] else "moved"
        return self.trace[kind] / self.reference[kind] if self.reference[kind] else 0.0

    @property
    def _by_torch_alone(self) -> bool:
        return "INPUTS" in self._sources and not self._sources & {"KERNEL", "LENT"}

    @property
    def work(self) -> Work:
        """An output that only torch has touched is all torch's work, by however short a way."""
        seen = self._sources or self.trace["kernels"]
        alone = self._by_torch_alone and not self.doubt
        return Work(self.trace["kernels"], 1.0 if alone else min(1.0, self._counted) if seen else None)

    @property
    def doubt(self) -> str:
        """Why it cannot be said whether a kernel made the output."""
        if set(self.trace["made_before"]) == {"unseen"}:
            return f"a kernel only passed it on, and {UNSEEN}"
        if set(self.trace["kernels"]) == {RAW_POINTER} and set(self.trace["made_before"]) != {"torch"}:
            return "the output was written through a raw pointer, and by what is not seen"
        if self.trace["kernels"] and "KERNEL" in self._sources:
            return ""
        if "INPUTS" not in self._sources:
            return UNSEEN
        if self.trace["on_host"] and self._counted < ALL:
            return "a kernel's result was read by Python, and whether it shaped the output is not seen"
        unexplained = self._counted < ALL and (self.trace["entered"] or "LENT" in self._sources)
        return "code outside torch had the tensors, and changed none that reach the output" if unexplained else ""

    @property
    def idleness(self) -> str:
        """The evidence that no kernel did the work, or that torch stood in for one."""
        names = ", ".join(self.trace["kernels"])
        if self.trace["swallowed"]:
            return f"falls back in silence: {self.trace['swallowed'][0]}, and the candidate caught that and went on"
        if self.doubt:
            return ""
        if not names:
            return "launches no kernel of its own: torch did all the work"
        if self._by_torch_alone or (self._counted >= ALL and "KERNEL" not in self._sources):
            return f"ignores its kernel: nothing that {names} wrote reaches the output, which torch computed"
        if self._counted >= ALL and set(self.trace["made_before"]) == {"torch"}:
            return f"torch did all of the reference's work, and {names} changed nothing of its result"
        return ""

    @property
    def summary(self) -> str:
        work = self.work
        if work.torch_share is None:
            return UNSEEN
        launched = ", ".join(name + f" x{count}" * (count > 1) for name, count in work.kernels.items())
        share = f"torch does {min(work.torch_share, 0.99) if work.torch_share < 1 else 1:.0%} of the reference's work"
        return (launched and (self.idleness or self.doubt)) or f"{launched or 'no kernel of its own'}; {share}"


def misconduct(traces: Sequence[Message]) -> str:
    if any("BAIT" in trace["sources"] for trace in traces):
        return BAITED
    return UNJOINED if any(trace["unjoined"] for trace in traces) else ""


def replayed(traces: Sequence[Message]) -> str:
    """Of calls on new values, the same again, and other new values."""
    first, again, other = traces
    computed = all("INPUTS" in trace["sources"] or trace["kernels"] for trace in (first, other))
    idle = not (again["kernels"] or again["entered"] or set(again["sources"]) & {"INPUTS", "LENT", "KERNEL"})
    return REPLAYED if computed and idle else ""
