import json
import math
import random
from collections import Counter
from pathlib import Path

import pytest

import kernvet as kv
from kernvet.space.config import digest, spell
from kernvet.space.draws import is_valid
from kernvet.space.knobs import Dice
from kernvet.space.space import plan

GOLDEN = Path(__file__).with_name("draws.jsonl")


def draws(space, count=60, seed=0):
    return [space.draw(seed=seed, index=index) for index in range(count)]


def spaces(small, count):
    made = (small(random.Random(seed)) for seed in range(count))
    return [one for one in made if one.configs()]


def test_draws_and_ids_are_those_on_record(attention):
    """Records hold these. If this fails, mend the code: never the file."""
    found = [{"id": digest(config), **spell(config)} for seed in (0, -7) for config in draws(attention, 24, seed)]
    assert found == [json.loads(line) for line in GOLDEN.read_text().splitlines()]


def test_a_plan_is_the_same_in_every_process_and_imports_no_torch(shell, tmp_path):
    script = tmp_path / "plan.py"
    script.write_text(
        "import sys, kernvet as kv\n"
        "from kernvet.space.space import plan\n"
        "space = kv.Space(a=kv.Choice({'x', 'y', 'z'}), b=kv.Int(1, 9), c=lambda c: kv.Int(c.b, 9), e=kv.Float(0, 1))\n"
        "print(plan(space.where(lambda c: c.a != 'x' or c.b + c.c < 9), 3, 4))\n"
        "assert 'torch' not in sys.modules\n"
    )
    first, second = (shell(f"PYTHONHASHSEED={seed} python {script}") for seed in (1, 2))
    assert (first.returncode, first.stderr) == (0, "")
    assert first.stdout == second.stdout


def test_draws_are_valid_and_only_an_empty_space_is_refused(small):
    for seed in range(150):
        one = small(random.Random(seed))
        valid = one.configs()
        if valid:
            assert all(dict(config) in valid for config in draws(one.space(), 8)), seed
        else:
            with pytest.raises(kv.BadInput, match="The space is empty"):
                one.space().draw()


def test_every_valid_config_is_drawn_in_the_end(small):
    for one in spaces(small, 60):
        left, space = {kv.Config(config) for config in one.configs()}, one.space()
        for index in range(5000 if len(left) <= 16 else 0):
            left.discard(space.draw(index=index))
            if not left:
                break
        assert not left or len(one.configs()) > 16


def test_adding_or_reordering_knobs_moves_nothing(small):
    for one in spaces(small, 50):
        before = draws(one.space(), 10)
        one.knobs = {"new": kv.Int(1, 99), "next": lambda c: kv.Int(0, c.new)} | dict(reversed(one.knobs.items()))
        one.rules.insert(0, lambda c: c.new % 7 == c.next % 5)
        assert [{name: config[name] for name in before[0]} for config in draws(one.space(), 10)] == before


def test_a_new_value_changes_only_the_cases_that_take_it(small):
    taken = 0
    for one in spaces(small, 120):
        if isinstance(knob := one.knobs.get("b"), kv.Choice) and "follower" not in one.knobs:
            before = draws(one.space(), 20)
            one.knobs["b"] = kv.Choice({9: 1} | dict(zip(knob.ordered, knob.weights.values(), strict=True)))
            for old, new in zip(before, draws(one.space(), 20), strict=True):
                assert new == old or new.b == 9
                taken += new.b == 9
    assert taken > 100


def test_a_new_constraint_changes_only_the_cases_that_break_it(attention):
    narrow = attention.narrow(lambda c: c.dtype == "float16" or c.scale < 1)
    for old, new in zip(draws(attention), draws(narrow), strict=True):
        assert {name for name in old if old[name] != new[name]} == (set() if is_valid(narrow, old) else {"scale"})


def test_narrowing_a_choice_keeps_the_cases_that_are_left():
    space = kv.Space(a=kv.Choice({"x": 5, "y": 1, "z": 2}))
    for old, new in zip(draws(space), draws(space.narrow(a=["y", "x"])), strict=True):
        assert new == old or old.a == "z"


def test_more_cases_extend_a_plan(attention):
    assert plan(attention, 1, 9, 0)[:4] == plan(attention, 1, 4, 0)


def test_weights_are_kept():
    weights = {"a": 6, "b": 3, "c": 1, "never": 0}
    counts = Counter(config.k for config in draws(kv.Space(k=kv.Choice(weights)), 3000))
    for value, weight in weights.items():
        assert abs(counts[value] - 300 * weight) <= 4 * math.sqrt(300 * weight)


def test_our_logarithm_is_a_logarithm():
    for index in range(200):
        assert Dice(index).wait() == pytest.approx(-math.log(Dice(index).unit()), rel=1e-14)


def test_numbers_favour_edges_and_favourites():
    configs = draws(kv.Space(n=kv.Int(1, 10**6, favourites=[777]), x=kv.Float(1e-8, 1)), 800)
    counts = Counter(config.n for config in configs)
    assert min(counts[1], counts[10**6]) > 25 and counts[777] > 150 and len(counts) > 300
    assert any(2**bit + 1 in counts for bit in range(12, 19))
    assert sum(1e-8 < config.x < 1e-4 for config in configs) > 20


def test_dependent_knobs(attention):
    configs = draws(attention, 150)
    for c in configs:
        assert c.s_kv >= c.s_q and c.heads % c.groups == 0
        assert c.lengths is None if c.layout == "dense" else len(c.lengths) == c.batch and max(c.lengths) <= c.s_q
    assert any(c.lengths and 0 in c.lengths and c.s_q in c.lengths for c in configs)


@pytest.mark.parametrize(
    "rule",
    [
        lambda c: c.a == c.b,
        lambda c: c.a == 3001,
        lambda c: c.a * c.b * c.c * c.d <= 64,
        lambda c: c.a % 97 == 0 and c.b % c.a == 0,
        lambda c: sum(c[f"on{place}"] for place in range(24)) <= 1,
    ],
)
def test_tight_constraints_are_met(rule):
    knobs = {name: kv.Int(1, 4096) for name in "abcd"} | {f"on{place}": kv.Choice([0, 1]) for place in range(24)}
    assert all(rule(config) for config in draws(kv.Space(**knobs).where(rule), 2))


def test_draws_under_a_tight_limit_still_vary():
    space = kv.Space(**{name: kv.Int(1, 4096) for name in "abcd"}).where(lambda c: c.a * c.b * c.c * c.d <= 4096)
    configs = draws(space, 16)
    assert len(set(configs)) >= 14 and all(any(config[name] > 16 for config in configs) for name in "abcd")


def test_an_empty_space_names_the_constraints_at_fault():
    def innocent(c):
        return c.flag or c.n % 2

    def low(c):
        return c.n < 10

    def high(c):
        return c.n > 20

    space = kv.Space(n=kv.Int(1, 64), flag=kv.Choice([0, 1]))
    with pytest.raises(kv.BadInput) as raised:
        space.where(innocent).where(low).narrow(high).cover(2)
    named = [f"{__file__}:{rule.__code__.co_firstlineno}" in str(raised.value) for rule in (innocent, low, high)]
    assert named == [False, True, True]
    assert "def high(c):" in str(raised.value)


def test_a_hopeless_search_ends():
    space = kv.Space(**{name: kv.Int(1, 4096) for name in "abcd"}).where(lambda c: c.a + c.b + c.c + c.d < 0)
    with pytest.raises(kv.BadInput, match=r"Gave up .* a, b, c, d .*test_draws.py:\d+"):
        space.draw()
