import itertools
import os
import random
import subprocess
import sys

import pytest

from kernvet.space.blame import UNKNOWN, causes
from kernvet.space.config import Config
from kernvet.space.draws import is_valid
from kernvet.space.knobs import Choice, Float, Int, Lengths
from kernvet.space.space import Space

FLAG = Choice([False, True])
ATTENTION = Space(
    dtype=Choice(["float16", "bfloat16"]),
    layout=Choice(["dense", "padded", "ragged"]),
    sink=FLAG,
    stats=Choice(["token", "head"]),
    s_q=Int(1, 512),
    s_kv=Int(1, 512),
    d_v=Int(8, 256, step=8, favourites=[64, 128, 256]),
).where(lambda c: c.layout != "padded" or c.d_v <= 128)
RAGGED = Space(sink=FLAG, d=Int(1, 64), batch=Int(1, 6), lengths=lambda c: Lengths(0, 200, count=c.batch))

VALUES = {"a": [False, True], "b": ["x", "y", "z"], "c": [1, 2, 3, 4, 5], "d": [False, True], "e": ["p", "q", "r", "s"]}
SMALL = Space(**{name: Int(1, 5) if name == "c" else Choice(values) for name, values in VALUES.items()})
EVERY = [Config(dict(zip(VALUES, row, strict=True))) for row in itertools.product(*VALUES.values())]  # simplest first


def blame(space, fault, *, budget=400, seen=None):
    """Runs 48 draws and finds their causes, and checks what every caller relies on."""

    def run(config):
        outcome = fault(config)
        return "wrong" if outcome is True else outcome or None

    seen = {c: run(c) for c in seen or (space.draw(seed=0, index=index) for index in range(48))}
    further = []
    found = causes(space, seen, lambda c: further.append(c) or run(c), budget=budget)
    ran = {config: run(config) for config in [*seen, *further]}
    assert len(ran) == len(seen) + len(further) <= len(seen) + budget
    assert all(is_valid(space, config) for config in further)
    assert {c for cause in found for c in cause.members} == {c for c in seen if seen[c] not in (None, UNKNOWN)}
    for cause in found:
        assert all(ran[c] == cause.fault and cause.matches(c) for c in (cause.smallest, *cause.members))
        if cause.condition is not None:
            assert cause.failed == cause.tested == sum(ran[c] == cause.fault for c in ran if cause.matches(c))
            assert all(ran[c] is not None for c in ran if cause.matches(c))
    return found


def conditions(found):
    return {cause.condition for cause in found}


def sink_gradient(c):
    return c.layout == "ragged" and c.sink and c.d_v not in (64, 128, 256)


def test_the_empty_cell():
    (cause,) = blame(ATTENTION, sink_gradient, budget=80)
    assert cause.condition == "layout=ragged and sink and d_v not in {64, 128, 256}"
    assert str(cause) == f"{cause.condition}: {cause.failed} of {cause.failed}"
    assert cause.irrelevant == ("dtype", "stats", "s_q", "s_kv")
    assert list(cause.smallest.values()) == ["float16", "ragged", True, "token", 1, 1, 8]
    assert not cause.cut_short


@pytest.mark.parametrize(
    ("fault", "condition"),
    [
        (lambda c: not c.sink and c.layout != "dense", "layout in {padded, ragged} and not sink"),
        (lambda c: c.s_q > 128, "s_q > 128"),
        (lambda c: 32 <= c.s_kv < 300, "s_kv >= 32 and s_kv < 300"),
        (lambda c: c.sink and c.s_kv % 32 != 0, "sink and s_kv % 32 != 0"),
        (lambda c: c.s_kv > 64 and c.s_kv % 4 == 0, "s_kv > 64 and s_kv % 4 == 0"),
        (lambda c: c.s_q & (c.s_q - 1) > 0, "s_q is not a power of two"),
        (lambda c: c.sink and c.s_q > c.s_kv, "sink and s_q > s_kv"),
        (lambda c: c.d_v in (64, 256), "d_v in {64, 256}"),
        (lambda c: True, "always"),
    ],
)
def test_forms(fault, condition):
    assert [cause.condition for cause in blame(ATTENTION, fault)] == [condition]


@pytest.mark.parametrize(
    ("fault", "condition"),
    [
        (lambda c: c.sink and 0 in c.lengths, "sink and n=0 for some n in lengths"),
        (lambda c: max(c.lengths) > 64, "n > 64 for some n in lengths"),
        (lambda c: any(n % 16 for n in c.lengths), "n % 16 != 0 for some n in lengths"),
        (lambda c: len(set(c.lengths)) > 1, "lengths differ"),
    ],
)
def test_ragged_lengths(fault, condition):
    assert [cause.condition for cause in blame(RAGGED, fault)] == [condition]


def test_floats_huge_ranges_derived_knobs_and_unhashable_values():
    space = Space(scale=Float(0, 8), n=Int(1, 2**40), twice=lambda c: 2 * c.n, shape=Choice([[1], [2, 3]]), fixed=3)
    (cause,) = blame(space, lambda c: c.scale >= 2 and c.n > 2**20)
    assert cause.condition == "scale >= 2.0 and n > 1048576"
    assert cause.irrelevant == ("shape",)


def test_equal_sizes_seen_only_at_one():
    space = Space(sink=FLAG, new=Int(1, 64), context=lambda c: Int(c.new, 2048))
    seen = [Config({"sink": True, "new": 1, "context": context}) for context in (1, 900)]
    assert conditions(blame(space, lambda c: c.new == c.context, seen=seen)) == {"new == context"}


def test_a_knob_that_is_a_size_only_sometimes():
    space = Space(sliding=FLAG, sink=FLAG, d=Int(1, 64), window=lambda c: Int(1, 2**40) if c.sliding else None)
    assert conditions(blame(space, lambda c: c.sink and c.sliding)) == {"sliding and sink"}


@pytest.mark.parametrize("seed", range(25))
def test_a_conjunction_equals_brute_force(seed):
    rng = random.Random(seed)
    kept = {
        n: rng.sample(VALUES[n], rng.randint(1, len(VALUES[n]) - 1)) for n in rng.sample(list(VALUES), 2 + seed % 3)
    }
    failing = [c for c in EVERY if all(c[name] in values for name, values in kept.items())]
    (cause,) = blame(SMALL, set(failing).__contains__, seen=[rng.choice(failing), *rng.sample(EVERY, 12)])
    assert list(filter(cause.matches, EVERY)) == failing
    assert cause.smallest == failing[0]
    assert set(cause.irrelevant) == set(VALUES) - set(kept)


def test_two_causes_with_one_signature_come_apart():
    found = blame(ATTENTION, lambda c: sink_gradient(c) or (c.stats == "head" and c.s_q > 1))
    assert conditions(found) == {"layout=ragged and sink and d_v not in {64, 128, 256}", "stats=head and s_q > 1"}


def test_a_cause_at_the_smallest_config_does_not_move_the_edge_of_another():
    found = blame(ATTENTION, lambda c: c.d_v < 64 or c.s_q == c.s_kv)
    assert conditions(found) == {"d_v < 64", "s_q == s_kv"}


def test_a_crash_that_masks_a_wrong_result():
    found = blame(ATTENTION, lambda c: "crash" if c.sink and c.s_q > 64 else c.layout == "ragged")
    assert {c.fault: c.condition for c in found} == {"crash": "sink and s_q > 64", "wrong": "layout=ragged"}
    assert {cause.fault for cause in found if cause.masked} == {"wrong"}


def test_a_gated_value_is_not_claimed():
    found = blame(ATTENTION, lambda c: UNKNOWN if c.layout == "padded" else c.layout != "dense" and c.sink)
    assert conditions(found) == {"layout=ragged and sink"}


@pytest.mark.parametrize(("space", "chance"), [(ATTENTION, 0.5), (SMALL, 0.2), (SMALL, 0.5), (SMALL, 0.8)])
def test_a_flaky_fault_gets_no_condition(space, chance):
    (cause,) = blame(space, lambda c: random.Random(repr(c)).random() < chance)
    assert (cause.condition, cause.irrelevant, cause.cut_short) == (None, (), False)


@pytest.mark.parametrize("budget", [0, 3, 20])
def test_a_short_budget_claims_nothing(budget):
    (cause,) = blame(ATTENTION, sink_gradient, budget=budget)
    assert (cause.condition, cause.irrelevant, cause.cut_short) == (None, (), True)
    assert "budget" in str(cause)


def test_without_failures_nothing_runs():
    assert causes(SMALL, {EVERY[0]: None, EVERY[1]: UNKNOWN}, pytest.fail, budget=9) == []
    assert causes(SMALL, {}, pytest.fail, budget=9) == []


def test_a_space_of_one_config():
    (cause,) = blame(Space(n=3), lambda c: True)
    assert str(cause) == "always: 1 of 1"


def test_the_runs_are_the_same_in_any_process_and_need_no_torch():
    script = """
import sys
from kernvet.space.blame import causes
from kernvet.space.knobs import Choice
from kernvet.space.knobs import Int
from kernvet.space.space import Space
space = Space(a=Choice(list("pqrs")), b=Choice(list("xyz")), n=Int(1, 99))
def run(c):
    print(c)
    return "wrong" if c.a in "qs" and c.n > 9 else None
print(causes(space, {c: run(c) for c in (space.draw(index=i) for i in range(20))}, run, budget=99))
assert "torch" not in sys.modules
"""
    environments = [os.environ | {"PYTHONHASHSEED": seed} for seed in "12"]
    first, second = (subprocess.check_output([sys.executable, "-c", script], env=env) for env in environments)
    assert first == second
