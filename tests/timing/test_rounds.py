"""What the two sides of a round have in common."""

import random
from types import SimpleNamespace

from kernvet.timing.rounds import Match
from kernvet.timing.sides import Side
from kernvet.worker import requests


class Worker:
    allowance = SimpleNamespace(call_seconds=1.0)

    def __init__(self):
        self.cores = []

    def pause(self):
        pass

    resume = pause

    def ask(self, request, seconds=None):
        if isinstance(request, requests.Prepare):
            self.cores.append(request.core)
        return {requests.Time: [], requests.Collect: requests.Collected([], 0, 0)}.get(type(request))


def test_both_sides_start_on_one_core_which_changes_between_rounds():
    ours, theirs = Worker(), Worker()
    oracle = SimpleNamespace(ask=lambda request: [])
    match = Match(oracle, None, None, (Side(ours, False), Side(theirs, False)), random.Random(0))
    for number in range(20):
        match.play(bool(number % 2), 0)
    assert ours.cores == theirs.cores
    assert {core % 2 for core in ours.cores} == {0, 1}
