"""A problem as the oracle first sees it: what every command reports beside its own findings."""

from collections.abc import Mapping

from kernvet.oracle.client import Oracle
from kernvet.problems.pair import Problem

TOO_LARGE = "the problem is too large for this device, and no constant makes it small enough"


class Opening:
    """Raises BadInput if the problem is broken, or Unable."""

    def __init__(self, oracle: Oracle, problem: Problem) -> None:
        told, _ = oracle.ask("open", problem)
        self.platform: dict[str, str] = told["platform"]
        untested = f"kernvet's support for {oracle.server.device} has not been tested on a real device"
        self.notes = [] if told["tested"] else [untested]
        self._given = told["given"]

    def cuts(self, sizes: Mapping[str, int]) -> dict[str, dict[str, int]] | None:
        return {name: {"given": self._given[name], "used": size} for name, size in sizes.items()} or None
