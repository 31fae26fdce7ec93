"""One constraint may guard another function: after `where(c.a > 0)`, `c.b % c.a` is fine.

A search runs functions in any order, so it may show one the very values that it is guarded from. That failure is the
user's error only if no constraint refuses those values.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kernvet.space.dice import Dice
from kernvet.space.efforts import Effort, Values, attempt, every, extreme
from kernvet.space.knobs import Knob
from kernvet.space.names import key_of
from kernvet.space.rules import Failed, Rule
from kernvet.space.search import Options

EFFORTS = (Effort(extreme, 1_000), Effort(every, 5_000))  # a guard reads few knobs beside the ones at fault


class Guards:
    def __init__(self, knobs: Mapping[str, Knob | Rule], rules: Sequence[Rule]) -> None:
        self.knobs, self.rules = knobs, rules
        self._refused: dict[str, bool] = {}

    def __call__(self, failure: Failed) -> bool:
        """Whether some constraint refuses the values on which a function failed."""
        key = key_of(failure.given)
        if key not in self._refused:
            self._refused[key] = any(self._refuses(rule, failure.given) for rule in self.rules)
        return self._refused[key]

    def _refuses(self, rule: Rule, given: Mapping[str, Any]) -> bool:
        def options(values: Values) -> Options:
            def of(name: str, knob: Knob, others: Mapping[str, Any]) -> Iterable[Any]:
                if name in given:
                    return [given[name]] if given[name] in knob else []
                return values(knob, Dice("guard", name), others)

            return of

        try:
            return attempt(self.knobs, [rule], options, EFFORTS).values is None
        except Failed:
            return False
