"""Is it right at other sizes that the reference accepts: 1, primes, beside powers of two, and past 2^16?"""

from collections.abc import Sequence

from kernvet.core.case import Case, read_sizes
from kernvet.core.options import Options
from kernvet.probes.probe import Context, Probe


class Sizes(Probe):
    name, noun = "sizes", "size"
    least, effort = 4, 6.0

    def case(self, name: str, options: Options) -> Case | None:
        return Case(self.name, name, refusable=True, guarded=True) if read_sizes(name) else None

    def left_out(self, context: Context) -> Sequence[str]:
        return context.plan(self.name).left_out
