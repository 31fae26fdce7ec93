import itertools
import math

import numpy
import pytest
import torch

from kernvet.contracts import distribution


def bound(theirs, ours, slack=0.0):
    return math.exp(distribution.log_chance(theirs[:, None], ours[:, None], numpy.array([slack]))[0])


@pytest.mark.parametrize("law", ["normal", "standard_cauchy", "exponential"])
def test_the_bound_holds_for_every_way_to_deal_the_calls(law):
    pool = getattr(numpy.random.default_rng(0), law)(size=16)
    ways = [list(way) for way in itertools.combinations(range(16), 3)]
    sides = numpy.stack([pool[way] for way in ways], 1), numpy.stack([numpy.delete(pool, way) for way in ways], 1)
    bounds = numpy.sort(numpy.exp(distribution.log_chance(*sides, numpy.zeros(len(ways)))))
    assert (numpy.arange(1, len(ways) + 1) / len(ways) <= bounds + 1e-12).all()
    assert bounds[0] < 0.2


@pytest.mark.parametrize(("ones", "theirs"), [(3, 3), (40, 30), (500, 190), (500, 20)])
def test_both_bounds_hold_far_in_the_tail_of_rare_and_common_events(ones, theirs):
    calls, runs = 200, 800
    counts = range(theirs, calls + 1) if theirs * 5 > ones else range(theirs + 1)
    ways = sum(math.comb(ones, k) * math.comb(calls + runs - ones, calls - k) for k in counts)
    exact = ways / math.comb(calls + runs, calls)
    sides = (numpy.arange(calls) < theirs) * 1.0, (numpy.arange(runs) < ones - theirs) * 1.0
    each = distribution.log_chance_of_each(*(torch.tensor(side.mean()) for side in sides), calls, runs, 0.0).exp()
    assert exact <= each <= bound(*sides) * 1.001 <= 2.1 * exact**0.5


def test_a_difference_within_the_slack_is_no_evidence():
    theirs, ours = numpy.full(64, 0.51), numpy.full(256, 0.5)
    assert bound(theirs, ours) < 1e-40
    assert bound(theirs, ours, slack=0.011) == 1


def test_the_stated_bias_is_caught_19_times_in_20_and_half_of_it_is_not():
    dice, alarm = numpy.random.default_rng(0), math.log(1e-11)
    shift = distribution.least_shift(dice.normal(0, 0.01, 256), 64, alarm)

    def caught(by):
        sides = dice.normal(by, 0.01, (64, 200)), dice.normal(0, 0.01, (256, 200))
        return (distribution.log_chance(*sides, numpy.zeros(200)) < alarm).mean()

    assert caught(shift) >= 0.9
    assert caught(shift / 2) < 0.1


def test_a_window_keeps_the_first_and_last_rows_and_columns():
    whole = torch.arange(100 * 1000).view(4, 25, 1000)
    kept = distribution.window(whole, 512)
    assert kept.shape == (8, 64)
    assert kept[[0, 0, -1, -1], [0, -1, 0, -1]].tolist() == [0, 999, 99_000, 99_999]
