"""Parses results for a reader that needs only which probes ran, in half the time.

The probes are most of a result's bytes, and from one result to the next they differ in little but their numbers.
"""

import json

from kernvet.core.result import UNASKED
from kernvet.records.format import Fields

OPENS, CLOSES = b',"probes":[', b'],"config":'  # as the writer spells them. Within a string, a quote is escaped
NUMBERS = b"0123456789."
LEFT_OUT = ("--", UNASKED)  # how a probe's summary starts if the user left it out
MOST_KEPT = 4096  # a candidate's own words can be among them, and differ each time

# Each probe: True if it ran, False if the user left it out. A set, which unlike a tuple remembers its hash.
States = frozenset[tuple[str, bool | None]]

_decode = json.JSONDecoder().raw_decode


def unparsed_probes(text: bytes) -> Fields:
    """A result whose `probes` are still JSON. A line that is spelled in another way is parsed in full."""
    if (start := text.find(OPENS)) > 0 and (end := text.rfind(CLOSES, start)) > 0:
        start += len(OPENS)
        try:
            result, stop = _decode(rest := (text[:start] + text[end:]).decode())
        except ValueError:
            return json.loads(text)
        if result.get("probes") == [] and not rest[stop:].strip():
            result["probes"] = text[start - 1 : end + 1]
            return result
    return json.loads(text)


class Skimmer:
    """Gives a result with States for its `probes`."""

    def __init__(self) -> None:
        self._known: dict[bytes, States] = {}

    def __call__(self, text: bytes) -> Fields:
        probes = (result := unparsed_probes(text)).get("probes", ())
        result["probes"] = self._states(probes) if type(probes) is bytes else _states(probes)
        return result

    def _states(self, text: bytes) -> States:
        if (states := self._known.get(key := text.translate(None, NUMBERS))) is None:
            if len(self._known) >= MOST_KEPT:
                self._known.clear()
            states = self._known[key] = _states(json.loads(text))
        return states


def _states(probes: list[Fields]) -> States:
    return frozenset(
        (probe["probe"], probe["status"] != "skipped" or (False if probe["summary"].startswith(LEFT_OUT) else None))
        for probe in probes
    )
