import random
import runpy

import pytest

import kernvet as kv
from kernvet.space.cover import coverage
from kernvet.space.draws import is_valid
from kernvet.space.holes import find_holes
from kernvet.space.space import plan


@pytest.mark.parametrize("strength", [1, 2, 3])
def test_covers_and_counts_what_brute_force_finds(small, strength):
    for seed in range(40):
        one = small(random.Random(seed + 100 * strength))
        if not (valid := one.configs()):
            continue
        space, cells = one.space(), one.cells(valid, strength)
        rows = space.cover(strength)
        assert all(dict(row) in valid for row in rows) and len(set(rows)) == len(rows), seed
        assert one.cells(rows, strength) == cells, seed

        drawn = [space.draw(seed=seed, index=index) for index in range(3)]
        found, held = coverage(space, drawn, strength), one.cells(drawn, strength)
        assert (found.reached, found.total) == (len(held), len(cells)), seed
        assert {tuple(sorted(cell.items())) for cell in found.missing} == cells - held, seed


def test_a_plan_is_draws_then_the_top_ups_that_they_need(small):
    for seed in range(30):
        one = small(random.Random(seed))
        if valid := one.configs():
            entries = plan(one.space(), seed, 4)
            configs = [entry.config for entry in entries]
            assert configs[:4] == [one.space().draw(seed=seed, index=index) for index in range(4)]
            assert [entry.label for entry in entries[:4]] == list("0123")
            assert len({entry.label for entry in entries}) == len(entries)
            assert one.cells(configs, 2) == one.cells(valid, 2)
            assert len(entries) == 4 or one.cells(configs[:-1], 2) != one.cells(valid, 2)


def test_moving_ranges_are_covered_at_their_own_ends(attention):
    rows = attention.cover(2)
    found = coverage(attention, rows, 2)
    assert all(is_valid(attention, row) for row in rows)
    assert (found.reached, found.undecided) == (found.total, ())
    for dtype in ("float16", "bfloat16"):
        own = [row for row in rows if row.dtype == dtype]
        assert any(row.s_kv == row.s_q for row in own) and any(row.s_kv == 2048 for row in own)
        assert any(row.lengths and 0 in row.lengths for row in own)
        assert {8, 64, 128, 256} < {row.d for row in own}
    assert len(rows) < 30


def test_a_pair_that_needs_one_value_in_thousands_is_found():
    space = kv.Space(a=kv.Choice(["p", "q"]), n=kv.Int(1, 5000)).where(lambda c: c.a == "p" or c.n == 3001)
    assert {"a": "q", "n": 3001} in space.cover(2)


def test_a_computed_knob_has_nothing_to_cover():
    space = kv.Space(a=kv.Int(1, 50), b=kv.Int(1, 50), area=lambda c: c.a * c.b)
    assert len(space.cover(2)) == 9


def test_a_level_beside_which_the_other_knob_is_computed_is_covered():
    space = kv.Space(paged=kv.Choice([False, True]), page=lambda c: kv.Choice([16, 32]) if c.paged else None)
    assert {row.page for row in space.cover(2)} == {None, 16, 32}


def test_a_space_without_knobs_has_one_point():
    assert kv.Space().cover(2) == [{}]


def test_a_search_that_gives_up_is_reported():
    numbers = {name: kv.Int(1, 999) for name in "abc"}
    space = kv.Space(on=kv.Choice([0, 1]), **numbers).where(lambda c: not c.on or c.a + c.b + c.c < 0)
    assert coverage(space, [], 1).undecided == ({"on": 1},)


@pytest.mark.parametrize("strength", [0, 1.5, True, 9])
def test_a_bad_strength_is_refused(strength):
    with pytest.raises(kv.BadInput, match=r"[Ss]trength"):
        kv.Space(**{f"k{place}": kv.Choice(range(10)) for place in range(12)}).cover(strength)


@pytest.mark.parametrize("row", [0, 1, 3, 5])
def test_no_larger_than_pict(root, row):
    benchmark = runpy.run_path(str(root / "benchmarks/covering.py"))
    model, strength, _, pict = benchmark["MODELS"][row]
    assert benchmark["measure"](model, strength)[0] <= pict


def test_a_constraint_guards_the_other_functions():
    space = kv.Space(a=kv.Int(0, 4), b=kv.Int(0, 4), q=lambda c: kv.Int(0, 8 // c.a))
    space = space.where(lambda c: c.q % c.a == c.b % c.a).where(lambda c: c.a > 0)
    configs = [entry.config for entry in plan(space, 0, 20)]
    assert {config.a for config in configs} == {1, 2, 3, 4} and coverage(space, configs).missing == ()
    assert not is_valid(space, {"a": 0, "b": 0, "q": 0})
    assert find_holes([("part", space.narrow(b=[0, 1, 2, 3]))], 2).holes == [{"b": 4}]
