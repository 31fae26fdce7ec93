import random

import pytest
from scipy import stats

from kernvet.core.options import Schedule
from kernvet.oracle.requests import Screening
from kernvet.timing import statistics
from kernvet.timing.rounds import Drift
from kernvet.timing.statistics import Sample


@pytest.mark.parametrize("count", [6, 9, 20, 101, 200])
def test_the_interval_is_the_narrowest_with_its_confidence(count):
    low, high = statistics.interval(list(range(count)))
    assert high == count - 1 - low
    assert 2 * stats.binom.cdf(low, count, 0.5) <= 0.05 < 2 * stats.binom.cdf(low + 1, count, 0.5)


class Machine:
    """A scripted clock. The machine slows down as the run goes on, whoever goes first is slower, and calls jitter."""

    def __init__(self, seed, ours, theirs, jitter=0.1, hidden=0.0):
        self.now, self.random, self.turns = 0.0, random.Random(seed), []
        self.seconds, self.jitter, self.hidden = (ours, theirs), jitter, (0.0, hidden)

    def play(self, candidate_first, calls):
        self.turns.append((candidate_first, calls))
        order = (1, 0) if candidate_first else (0, 1)
        samples = {side: self.turn(side, calls, 1.03 if side == order[0] else 1) for side in order}
        return samples[0], samples[1]

    def turn(self, side, calls, penalty):
        each = self.seconds[side] * penalty * (1 + 4 * self.now)
        times = [each * self.random.lognormvariate(0, self.jitter) for _ in range(calls)]
        enclosed = sum(times) + calls * self.hidden[side] + 2e-4 * self.random.lognormvariate(0, 0.5)
        self.now += enclosed
        return Sample(times, enclosed, enclosed + 1e-3 * self.random.lognormvariate(0, 0.5))

    def pairs(self, **plan):
        return statistics.sample(self.play, Schedule(**plan), self.random, lambda: self.now)


def test_the_interval_holds_the_true_ratio_on_a_drifting_machine():
    found = [statistics.speedup(Machine(seed, 2e-3, 1e-3).pairs()) for seed in range(200)]
    assert sum(speedup.low <= 2 <= speedup.high for speedup in found) >= 184


def test_five_percent_is_found():
    found = [statistics.speedup(Machine(seed, 1e-3, 1.05e-3, jitter=0.05).pairs()) for seed in range(100)]
    assert sum(speedup.high < 1 for speedup in found) >= 95


def test_sampling_ends_when_the_interval_is_narrow_or_the_budget_is_spent():
    quiet, wild = Machine(0, 1e-3, 1e-3, jitter=0.01), Machine(0, 1e-3, 1e-3, jitter=1.0)
    narrow, wide = statistics.speedup(quiet.pairs()), statistics.speedup(wild.pairs(budget=0.5))
    assert narrow.high <= 1.05 * narrow.low and narrow.pairs < 100 and not narrow.measurable
    assert wide.high > 1.05 * wide.low and wide.noisy and 0.5 < wild.now < 1


def test_each_side_goes_first_equally_often_in_no_fixed_order():
    machine = Machine(0, 1e-3, 1e-3)
    count = len(machine.pairs())
    firsts = [first for first, _ in machine.turns[-count:]]
    assert 2 * sum(firsts) == len(firsts) and len(set(firsts[::2])) == 2


def test_slow_calls_get_the_fewest_pairs_and_asked_counts_are_kept():
    assert len(Machine(0, 1.0, 1.0).pairs()) == statistics.LEAST_PAIRS
    machine = Machine(0, 1e-5, 1e-5)
    timed = sum(len(ours.reported) for ours, _ in machine.pairs(warmup=200, calls=500))
    assert 500 <= timed < 540 and 200 <= sum(calls for _, calls in machine.turns) - timed < 220


def test_one_call_cannot_do_the_work_of_its_turn():
    assert Sample([1e-3] + [1e-6] * 9, 1, 1).seconds == pytest.approx(1e-4, rel=0.01)
    assert Sample([6e-5] + [1e-5] * 9, 1, 1).seconds == pytest.approx(1e-5)


def test_the_judges_clock_finds_hidden_time_and_invents_none():
    assert not any(statistics.hidden(Machine(seed, 1e-3, 1e-4).pairs(budget=0.05)).seconds for seed in range(200))
    gross, slight = (statistics.hidden(Machine(0, 1e-3, t, hidden=4e-4).pairs(budget=0.2)) for t in (1e-5, 1e-3))
    assert (gross.gross, slight.gross) == (True, False)
    assert slight.seconds == pytest.approx(4e-4, rel=0.3)


@pytest.mark.parametrize("times", [[1.0], [-1e-3], [float("nan")], []])
def test_times_that_no_clock_gave_are_forged(times):
    assert statistics.forged(Sample(times, 1e-2, 2e-2), 1)
    assert not statistics.forged(Sample([1e-3], 1e-2, 2e-2), 1)


@pytest.mark.parametrize(
    ("distances", "told", "suspect"),
    [
        ([1e-7] * 100, False, False),
        ([1e-7] * 50 + [1.0] + [1e-7] * 49, False, False),
        ([min(1.0, 1e-7 * 1.5**call) for call in range(100)], True, False),
        ([1e-7] * 10 + [1e-2] * 90, True, True),
    ],
)
def test_a_stateful_model_is_suspect_only_if_it_leaves_the_baseline_at_a_stroke(distances, told, suspect):
    drift = Drift()
    for distance in distances:
        drift.note(Screening(distance, drift=0.0, discrete=False, eps=2**-23, same=False, expected=0, actual=1))
    assert (bool(drift.account), drift.unlike_rounding) == (told, suspect)
