"""Which programs of a launch a visit runs, and what they may cost."""

import itertools
import math
import random
from collections.abc import Sequence

MOST_PROGRAMS, AT_RANDOM = 24, 8
AGAIN = 2  # of a launch like an earlier one, as for the next chunk or step
EDGES = (2**15, 2**16)  # where a narrow index wraps
# Counted work, in about seconds: for a launch, for the first program of one, and for all launches of a call.
LAUNCH_WORK, FIRST_WORK, CALL_WORK = 0.1, 0.6, 1.2


def chosen(sizes: tuple[int, ...]) -> list[int]:
    """The last and the first, the other corners, each axis's edges, and some at random."""
    strides = [math.prod(sizes[:axis]) for axis in range(len(sizes))]
    ends = [(size - 1, 0) for size in sizes]
    corners = [sum(map(int.__mul__, corner, strides)) for corner in itertools.product(*ends)]
    near = ((at, size, stride) for size, stride in zip(sizes, strides, strict=True) for at in (1, size - 2, *EDGES))
    edges = [at * stride for at, size, stride in near if 0 <= at < size]
    draws = random.Random(total := math.prod(sizes)).sample(range(total), min(total, AT_RANDOM))
    return [*dict.fromkeys([total - 1, 0, *corners, *edges, *draws])][:MOST_PROGRAMS]


def work_left(costs: Sequence[float], spent: float) -> float:
    """For the next program, after those of this launch and all that the call has spent."""
    return min(LAUNCH_WORK - sum(costs) if costs else FIRST_WORK, CALL_WORK - spent)
