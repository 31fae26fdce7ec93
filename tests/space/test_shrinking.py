import itertools
import random
from types import SimpleNamespace

import pytest

from kernvet.core.result import BadInput
from kernvet.space.blame import UNKNOWN
from kernvet.space.config import Config
from kernvet.space.knobs import Choice, Float, Int, Lengths
from kernvet.space.moves import Moves
from kernvet.space.shrink import Ledger, Shrinker
from kernvet.space.space import Space

VALUES = {"a": [False, True], "b": ["x", "y", "z"], "c": [1, 2, 3, 4, 5, 6], "d": [False, True], "e": [1, 2, 3, 4]}
FREE = Space(**{name: Int(1, max(values)) if name in "ce" else Choice(values) for name, values in VALUES.items()})
EVERY = [Config(dict(zip(VALUES, row, strict=True))) for row in itertools.product(*VALUES.values())]  # simplest first
SIZES = Space(sink=Choice([False, True]), m=Int(1, 4096), n=Int(1, 4096, favourites=[200]))


def allowed(c):
    return c.b != "z" or c.c >= c.e


def shrunk(space, start, fault, budget=500):
    """Shrinks, and checks what every caller relies on."""
    start, runs = Config(start), []
    ledger = Ledger({}, lambda c: runs.append(c) or fault(c) or None, budget)
    ledger.ask(start)
    shrinker = Shrinker(Moves(space, [start]), ledger, start)
    finished = shrinker.finish()
    result = SimpleNamespace(config=shrinker.best, fault=shrinker.fault, runs=ledger.runs, cut_short=not finished)
    assert len(set(runs)) == len(runs) == result.runs <= budget
    assert all(rule.function(config) for rule in space.rules for config in runs)
    assert result.config in runs
    assert fault(result.config) == fault(start) == result.fault
    return result


def conjunction(rng):
    kept = {n: rng.sample(VALUES[n], rng.randint(1, len(VALUES[n]) - 1)) for n in rng.sample(list(VALUES), 3)}
    return lambda c: all(c[name] in values for name, values in kept.items())


@pytest.mark.parametrize("seed", range(40))
def test_a_conjunction_shrinks_to_the_first_failure_of_brute_force(seed):
    rng = random.Random(seed)
    fault = conjunction(rng)
    failing = list(filter(fault, EVERY))
    assert shrunk(FREE, rng.choice(failing), fault).config == failing[0]


@pytest.mark.parametrize("seed", range(40))
def test_of_any_faults_no_single_knob_can_be_simpler(seed):
    rng = random.Random(seed)
    valid = list(filter(allowed, EVERY))
    faults = {config: rng.choice([None, UNKNOWN, "wrong", "wrong", "crash"]) for config in valid}
    start = rng.choice([config for config in valid if faults[config] == "wrong"])
    best = shrunk(FREE.where(allowed), start, faults.__getitem__).config
    earlier = valid[: valid.index(best)]
    assert valid.index(best) <= valid.index(start)
    assert not [c for c in earlier if faults[c] == "wrong" and sum(c[name] != best[name] for name in c) == 1]


@pytest.mark.parametrize(
    ("fault", "start", "smallest"),
    [
        (lambda c: c.m > 700, (3001, 77), (701, 1)),
        (lambda c: c.m % 64 == 0, (3008, 77), (64, 1)),
        (lambda c: c.m > 128 and c.m % 16 == 0, (3008, 77), (144, 1)),
        (lambda c: c.m & (c.m - 1) > 0, (3001, 77), (3, 1)),
        (lambda c: c.n in (200, 3333), (5, 3333), (1, 200)),
        (lambda c: c.m > c.n, (3001, 2077), (2, 1)),
        (lambda c: c.m == c.n, (3001, 3001), (1, 1)),
        (lambda c: c.m == c.n > 100, (3001, 3001), (101, 101)),
    ],
)
def test_long_ranges_shrink_in_few_runs(fault, start, smallest):
    result = shrunk(SIZES, {"sink": True, "m": start[0], "n": start[1]}, fault)
    assert result.config == {"sink": False, "m": smallest[0], "n": smallest[1]}
    assert result.runs < 50


def test_a_huge_range_and_a_float():
    space = Space(n=Int(1, 2**40), scale=Float(0, 8))
    result = shrunk(space, {"n": 2**39 + 5, "scale": 7.3}, lambda c: c.n > 2**31 and c.scale >= 2)
    assert result.config == {"n": 2**31 + 1, "scale": 2.0}


def test_dependent_knobs_follow():
    space = Space(batch=Int(1, 8), s=Int(1, 512), lengths=lambda c: Lengths(0, c.s, count=c.batch))
    result = shrunk(space, {"batch": 4, "s": 300, "lengths": (9, 250, 0, 77)}, lambda c: max(c.lengths) > 64)
    assert (result.config.s, max(result.config.lengths), sum(result.config.lengths)) == (65, 65, 65)


def test_wrong_does_not_shrink_into_crash():
    result = shrunk(SIZES, {"sink": True, "m": 900, "n": 9}, lambda c: "crash" if c.m < 40 else "wrong")
    assert result.config.m == 40


def test_every_budget_is_kept_and_its_end_is_told():
    start, fault = {"sink": True, "m": 3001, "n": 77}, lambda c: c.m > 700
    needed = shrunk(SIZES, start, fault).runs
    for budget in range(1, needed + 1):
        assert shrunk(SIZES, start, fault, budget).cut_short == (budget < needed)


def test_what_was_seen_is_not_run_again():
    shrinker = Shrinker(Moves(FREE, EVERY), Ledger(dict.fromkeys(EVERY, "wrong"), pytest.fail, 0), EVERY[-1])
    assert (shrinker.finish(), shrinker.best) == (True, EVERY[0])


def test_a_negative_budget_is_named():
    with pytest.raises(BadInput, match="cannot be -1"):
        Ledger({}, pytest.fail, -1)
