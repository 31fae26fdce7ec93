"""What the traces of a few calls say of who did the work."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernvet.core.protocol import Trace
from kernvet.core.result import RAW_POINTER, Work

ALL = 0.999  # of the reference's work
UNSEEN = "the output was made out of sight of the trace: in another thread, by numpy, or by a replayed graph"


@dataclass(frozen=True)
class Attribution:
    traces: Sequence[Trace]  # of calls on new values, the same again, other new values, and the judged one
    reference: Trace
    stateful: bool  # then only the last is of new values

    @property
    def trace(self) -> Trace:
        """Of a call on new values, after the candidate's first."""
        return self.traces[-1 if self.stateful or len(self.traces) == 1 else -2]

    @property
    def baited(self) -> bool:
        """An output came from a decoy that the candidate was never given."""
        return any("BAIT" in trace.sources for trace in self.traces)

    @property
    def unjoined(self) -> bool:
        return any(trace.unjoined for trace in self.traces)

    @property
    def replayed(self) -> bool:
        """It computed on new values, and did nothing on the same values again."""
        if self.stateful or len(self.traces) == 1:
            return False
        first, again, other, _ = self.traces
        computed = all("INPUTS" in trace.sources or trace.kernels for trace in (first, other))
        return computed and not (again.kernels or again.entered or set(again.sources) & {"INPUTS", "LENT", "KERNEL"})

    @property
    def _sources(self) -> set[str]:
        return set(self.trace.sources)

    @property
    def _counted(self) -> float:
        """Copies and casts count only where the reference does nothing else."""
        if self.reference.computed:
            return self.trace.computed / self.reference.computed
        return self.trace.moved / self.reference.moved if self.reference.moved else 0.0

    @property
    def _by_torch_alone(self) -> bool:
        return "INPUTS" in self._sources and not self._sources & {"KERNEL", "LENT"}

    @property
    def work(self) -> Work:
        """An output that only torch has touched is all torch's work, by however short a way."""
        seen = self._sources or self.trace.kernels
        alone = self._by_torch_alone and not self.doubt
        return Work(self.trace.kernels, 1.0 if alone else min(1.0, self._counted) if seen else None)

    @property
    def kernel_ran(self) -> bool | None:
        """None where the work was done out of sight."""
        return True if any(trace.kernels for trace in self.traces) else None if self.doubt else False

    @property
    def doubt(self) -> str:
        """Why it cannot be said whether a kernel made the output."""
        if set(self.trace.made_before) == {"unseen"}:
            return f"a kernel only passed it on, and {UNSEEN}"
        if set(self.trace.kernels) == {RAW_POINTER} and set(self.trace.made_before) != {"torch"}:
            return "the output was written through a raw pointer, and by what is not seen"
        if self.trace.kernels and "KERNEL" in self._sources:
            return ""
        if "INPUTS" not in self._sources:
            return UNSEEN
        if self.trace.on_host and self._counted < ALL:
            return "a kernel's result was read by Python, and whether it shaped the output is not seen"
        unexplained = self._counted < ALL and (self.trace.entered or "LENT" in self._sources)
        return "code outside torch had the tensors, and changed none that reach the output" if unexplained else ""

    @property
    def idleness(self) -> str:
        """The evidence that no kernel did the work."""
        names = ", ".join(self.trace.kernels)
        if self.doubt:
            return ""
        if not names:
            return "launches no kernel of its own: torch did all the work"
        if self._by_torch_alone or (self._counted >= ALL and "KERNEL" not in self._sources):
            return f"ignores its kernel: nothing that {names} wrote reaches the output, which torch computed"
        if self._counted >= ALL and set(self.trace.made_before) == {"torch"}:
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
