import random

import pytest
from scipy import stats

from kernvet.timing import paired


@pytest.mark.parametrize("count", [6, 9, 20, 101, 200])
def test_the_interval_is_the_narrowest_with_its_confidence(count):
    low, high = paired.interval(list(range(count)))
    assert high == count - 1 - low
    assert 2 * stats.binom.cdf(low, count, 0.5) <= 0.05 < 2 * stats.binom.cdf(low + 1, count, 0.5)


class Machine:
    """A scripted clock. The machine slows down as the run goes on, and every call has its jitter."""

    def __init__(self, seed):
        self.now, self.random = 0.0, random.Random(seed)

    def side(self, seconds):
        def run(calls):
            each = seconds * (1 + 4 * self.now) * self.random.lognormvariate(0, 0.1)
            self.now += each * calls
            return each

        return run


def test_the_interval_holds_the_true_ratio_on_a_drifting_machine():
    held = 0
    for seed in range(200):
        machine = Machine(seed)
        speedup = paired.compare(machine.side(2e-3), machine.side(1e-3), seed, lambda machine=machine: machine.now)
        held += speedup.low <= 2 <= speedup.high
    assert held >= 180


def test_slow_calls_get_the_fewest_pairs():
    machine = Machine(0)
    assert paired.compare(machine.side(1.0), machine.side(1.0), 0, lambda: machine.now).pairs == paired.LEAST_PAIRS


def test_only_a_candidate_that_passed_has_a_speedup(check, files):
    problem = files.problem("x + 1")
    speedup = check(problem, files.candidate("1 + x"), timing=True).speedup
    assert 0 < speedup.low <= speedup.median <= speedup.high
    assert check(problem, files.candidate("x + 2"), timing=True).speedup is None


def test_a_candidate_that_fails_while_it_is_timed_does_not_pass(check, files):
    tires = files.candidate("self.calls += 1\nassert self.calls < 15\nreturn x + 1", init="self.calls = 0")
    result = check(files.problem("x + 1"), tires, timing=True)
    assert (result.verdict, result.findings[0].probe, result.speedup) == ("error", "timing", None)
