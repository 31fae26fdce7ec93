"""What the user chose of a timing."""

from dataclasses import dataclass

BUDGET_SECONDS = 3.0
EAGER, COMPILE = "eager", "compile"


@dataclass(frozen=True)
class Plan:
    baseline: str = EAGER  # or COMPILE, or the path of another candidate
    cache: str | None = None  # "cold" or "warm"; by default, cold on an accelerator and warm on a CPU
    budget: float = BUDGET_SECONDS
    warmup: int | None = None  # calls of each side
    calls: int | None = None  # of each side, in place of sampling until the interval is narrow

    @property
    def against_reference(self) -> bool:
        return self.baseline in (EAGER, COMPILE)
