"""Is it right on other values that the reference handles: scaled, shifted, signed, zero, and integers at their ends?"""

from collections.abc import Sequence

from kernvet.core.case import Case
from kernvet.core.options import Options
from kernvet.probes.probe import Context, Probe, by_load, require_asked

TIES_LOAD = 3.0
TOTAL_LOAD = 14.0
LEAST_CASES = 2
REFUSABLE = ("integer-", "constants")  # a table has a last position, and a kernel may assert that a scale is 1


# Does it treat NaN and infinity as the reference does? Few kernels promise to, so this is asked only on request.


class Nonfinite(Probe):
    name, noun = "nonfinite", "kind"

    def names(self, context: Context) -> Sequence[str]:
        require_asked(context, self.name)
        return super().names(context)


# Is it right when what the reference ranks has equal values, or equal rows?


class Ties(Probe):
    name, noun = "ties", "kind"
    least, effort = 1, 3.0

    def affordable(self, context: Context, count: int) -> int:
        return by_load(context, count, TIES_LOAD, 1)


class Values(Probe):
    name, noun = "values", "range"

    def case(self, name: str, options: Options) -> Case | None:
        if name.startswith("huge-") and options.precision == "fp16":  # which allows that range too
            return None
        return Case(self.name, name, refusable=name.startswith(REFUSABLE))

    def affordable(self, context: Context, count: int) -> int:
        return by_load(context, count, TOTAL_LOAD, LEAST_CASES)
