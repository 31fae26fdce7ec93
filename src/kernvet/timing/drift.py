"""A model that keeps state has no envelope after hundreds of calls, so it is held to the baseline's own results."""

from kernvet.runtime.channel import Message

FIRST_CALLS = 3  # the envelope has judged as many
GROWTH = 30  # of those calls' distance from the baseline
LEAST_DISTANCE, LEAST_ULPS = 1e-4, 8  # beside an output's largest element
STATE_DISTANCE = 1e-2  # a running mean may be all cancellation
STRAY_CALLS, STRAY_SHARE = 2, 0.02  # a tie may fall the other way now and then


class Drift:
    def __init__(self) -> None:
        self._calls, self._limit = 0, LEAST_DISTANCE
        self._far: list[int] = []
        self._state = False

    def note(self, seen: Message) -> None:
        self._calls += 1
        self._limit = max(
            self._limit, LEAST_ULPS * seen["eps"], GROWTH * seen["distance"] if self._calls <= FIRST_CALLS else 0
        )
        self._far += [self._calls] * (seen["distance"] > self._limit)
        self._state |= seen["drift"] > max(self._limit, STATE_DISTANCE)

    @property
    def evidence(self) -> str:
        if len(self._far) > max(STRAY_CALLS, STRAY_SHARE * self._calls):
            return f"from timed call {self._far[0]} on, {len(self._far)} of its outputs are far from the baseline's"
        return f"after {self._calls} timed calls, its state is far from the baseline's" if self._state else ""
