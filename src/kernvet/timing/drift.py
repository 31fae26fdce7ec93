"""A model that keeps state has no envelope after hundreds of calls, so it is held to the baseline's own results."""

from kernvet.runtime.channel import Message

FIRST_CALLS = 3  # the envelope has judged as many
GROWTH = 30  # of those calls' distance from the baseline
LEAST_DISTANCE, LEAST_ULPS = 1e-4, 8  # beside an output's largest element
SUDDEN = 100  # times any earlier distance
STATE_DISTANCE = 1e-2  # a running mean may be all cancellation
STRAY_CALLS, STRAY_SHARE = 2, 0.02  # a tie may fall the other way now and then


class Drift:
    """Rounding that a recurrence amplifies grows step by step, and a tie falls the other way now and then. A model
    that stops doing its work leaves the baseline at one stroke, and stays away."""

    def __init__(self) -> None:
        self._calls, self._limit, self._last = 0, LEAST_DISTANCE, 0.0
        self._far: list[int] = []
        self._sudden = self._state = False

    def note(self, seen: Message) -> None:
        self._calls, distance = self._calls + 1, seen["distance"]
        usual = GROWTH * distance if self._calls <= FIRST_CALLS else 0
        self._limit = max(self._limit, LEAST_ULPS * seen["eps"], usual)
        if distance > self._limit:
            self._sudden |= not self._far and not seen["discrete"] and distance > SUDDEN * self._last
            self._far.append(self._calls)
        self._last = max(self._last, distance)
        self._state |= seen["drift"] > max(self._limit, STATE_DISTANCE)

    @property
    def account(self) -> str:
        """Empty if it kept to the baseline."""
        if len(self._far) > max(STRAY_CALLS, STRAY_SHARE * self._calls):
            return f"from timed call {self._far[0]} on, {len(self._far)} of its outputs are far from the baseline's"
        return f"after {self._calls} timed calls, its state is far from the baseline's" if self._state else ""

    @property
    def unlike_rounding(self) -> bool:
        stays = bool(self._far) and 2 * len(self._far) > self._calls - self._far[0]
        return (self._sudden and stays) or (self._state and not self._far)
