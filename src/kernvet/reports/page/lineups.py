"""Each result's probes, as a number. From one result to the next they mostly differ only in their errors."""

import json
import math
import re
from collections.abc import Hashable
from typing import Any

from kernvet.records.format import Fields

ERROR = re.compile(rb',"error":([^n][^,}]*)')  # any but null. Within a string, a quote is escaped
MOST_KEPT = 20_000  # spellings, of a kilobyte or two each
SCALE = 10_000  # an error is kept as a whole number of these parts, which is far quicker to write than a float


class Table(dict[Hashable, int]):
    """Numbers its keys in the order in which they are first asked for."""

    def __missing__(self, key: Hashable) -> int:
        return self.setdefault(key, len(self))


class Lineups:
    def __init__(self) -> None:
        self.probes, self.lineups = Table(), Table()
        self._spelled: dict[bytes, int] = {}

    def __call__(self, probes: bytes | list[Fields]) -> tuple[int, list[Any]]:
        """The lineup, and the errors of those probes that have one. `probes` may still be JSON."""
        if not isinstance(probes, bytes):
            return self._number(probes), [_scaled(p["error"]) for p in probes if p.get("error") is not None]
        parts = ERROR.split(probes)
        if (lineup := self._spelled.get(key := b"\0".join(parts[::2]))) is None:
            if len(self._spelled) >= MOST_KEPT:
                self._spelled.clear()
            lineup = self._spelled[key] = self._number(json.loads(probes))
        try:
            return lineup, [math.ceil(float(error) * SCALE) for error in parts[1::2]]
        except (ValueError, OverflowError):  # one is not finite
            return lineup, [_scaled(error.strip(b'"')) for error in parts[1::2]]

    def _number(self, probes: list[Fields]) -> int:
        told = [(p["probe"], p["status"], p["summary"], p.get("error") is not None) for p in probes]
        return self.lineups[tuple(map(self.probes.__getitem__, told))]


def _scaled(error: Any) -> int | str:
    """Rounded up, so that what is beyond the limit stays there."""
    return math.ceil(parts) if (parts := float(error) * SCALE) < math.inf else "inf"
