"""Knobs, configs, their spelling, and the changes that shrinking makes."""

import copy
import dataclasses
import enum
import functools
import json
import math
import pickle
import random
import re

import pytest

import kernvet as kv
from kernvet.space.config import spell
from kernvet.space.draws import changed, is_valid, knob_at, read


class Mask(enum.IntEnum):
    CAUSAL = 1


@dataclasses.dataclass
class Tile:
    rows: int


def test_a_config_is_a_read_only_hashable_mapping():
    config = kv.Space(shape=kv.Choice([[1, 2]]), self=True).draw()
    assert config.shape == config["shape"] == [1, 2] and dict(config) == config and config.self
    assert {config, pickle.loads(pickle.dumps(config)), copy.deepcopy(config)} == {config}
    assert kv.Config({"a": 1}) != kv.Config({"a": True})
    with pytest.raises(AttributeError, match="read-only"):
        config.shape = 1
    with pytest.raises(AttributeError, match=r"no knob 'shap'.*shape"):
        _ = config.shap


def test_values_are_spelled_and_read_back():
    import torch

    values = [torch.bfloat16, (2, (3, torch.int8)), Mask.CAUSAL, math.erf, Tile(8), math.inf, None, True, 1, 1.5]
    values += [functools.partial(round, ndigits=2), {"k": [1]}]
    names = ["bfloat16", [2, [3, "int8"]], "CAUSAL", "erf", "Tile(rows=8)", "inf", None, True, 1, 1.5]
    names += ["round(ndigits=2)", {"k": [1]}]
    space = kv.Space(k=kv.Choice(values))
    for value, name in zip(values, names, strict=True):
        assert json.dumps(spell({"k": value}), allow_nan=False) == json.dumps({"k": name})
        assert read(space, {"k": name}).k is value


def test_draws_are_read_back(attention):
    for index in range(40):
        config = attention.draw(index=index)
        assert dict(read(attention, json.loads(json.dumps(spell(config))))) == dict(config)


@pytest.mark.parametrize(
    ("spelled", "message"),
    [
        ([1], "JSON object"),
        ({"a": 1}, "no value for b"),
        ({"a": 1, "b": 1, "c": 1}, "no knob 'c'"),
        ({"a": 3, "b": 2}, r"b cannot be 2: it is Int\(3, 8\)"),
        ({"a": True, "b": 2}, "a cannot be true"),
        ({"a": [1], "b": 2}, r"a cannot be \[1\]"),
        ({"a": 1, "b": 8}, r"where at .*test_knobs.py:\d+ refuses a=1, b=8"),
    ],
)
def test_a_bad_spelling_is_explained(spelled, message):
    with pytest.raises(kv.BadInput, match=message):
        read(kv.Space(a=kv.Int(1, 4), b=lambda c: kv.Int(c.a, 8)).where(lambda c: c.b - c.a < 7), spelled)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kv.Choice([]), "nothing to draw"),
        (lambda: kv.Choice("ab"), "takes a list"),
        (lambda: kv.Choice([1, 1]), "two values named 1"),
        (lambda: kv.Choice({1: -1}), "weight -1"),
        (lambda: kv.Choice({1: math.nan}), "weight nan"),
        (lambda: kv.Choice([object()]), "no name that lasts"),
        (lambda: kv.Int(5, 1), "holds no number"),
        (lambda: kv.Int(5, 7, pow2=True), "no power of two"),
        (lambda: kv.Int(1, 2.5), "whole numbers"),
        (lambda: kv.Int(1, 9, step=0), "step of 1 or more"),
        (lambda: kv.Int(0, 2**64), "smaller range"),
        (lambda: kv.Int(1, 9, favourites=3), "list of numbers"),
        (lambda: kv.Float(0, math.inf), "finite"),
        (lambda: kv.Lengths(0, 4, count=-1), "count"),
        (lambda: kv.Space(d=kv.Int(8, 64, step=8, favourites=[12])), "lacks its favourite 12"),
        (lambda: kv.Space(a=[1, 2]), re.escape("a=kv.Choice([1, 2])")),
        (lambda: kv.Space(values=1), "cannot be named"),
        (lambda: kv.Space(a=1).where(True), "takes a function"),
        (lambda: kv.Space(a=1).narrow(b=1), "no knob 'b'"),
        (lambda: kv.Space(a=1).narrow(a=2), "cannot add values"),
        (lambda: kv.Space(a=kv.Int(1, 4)).narrow(a=kv.Int(5, 9)), "share none"),
        (lambda: kv.Space(a=kv.Int(1, 4)).narrow(a=kv.Float(1, 2)), "same kind"),
        (lambda: kv.Space(a=1).draw(seed="0"), "whole numbers"),
        (lambda: kv.Space(a=1).where(lambda c: c.b).draw(), r"test_knobs.py:\d+ failed: .*no knob 'b'"),
        (lambda: kv.Space(a=0).where(lambda c: 1 / c.a).draw(), "failed with a=0: ZeroDivisionError"),
        (lambda: kv.Space(a=lambda c: c.b, b=lambda c: c.a).draw(), "depends on itself: a -> b -> a"),
        (lambda: kv.Space(a=9, b=lambda c: kv.Int(c.a, 4)).draw(), r"empty.*knob b at .*test_knobs.py"),
    ],
)
def test_wrong_usage_is_explained(make, message):
    with pytest.raises(kv.BadInput, match=message):
        make()


def test_narrowed_ints_are_the_intersection():
    rng = random.Random(0)
    for _ in range(300):
        a, b = (
            kv.Int(rng.randint(-5, 1), rng.randint(20, 40), step=step, pow2=step == 1 and rng.random() < 0.3)
            for step in (rng.randint(1, 6), rng.randint(1, 6))
        )
        if both := [value for value in a.ordered if value in b]:
            assert list(kv.Space(n=a).narrow(n=b).knobs["n"].ordered) == both
        else:
            with pytest.raises(kv.BadInput):
                kv.Space(n=a).narrow(n=b)


def test_validity_is_that_of_brute_force(small):
    for seed in range(60):
        one = small(rng := random.Random(seed))
        space, valid = one.space(), one.configs()
        for _ in range(20):
            config = {name: rng.choice(values) for name, values in one.values.items()}
            assert is_valid(space, config) == (config in valid)


def test_a_change_repairs_the_knobs_that_depend_on_it(attention):
    config = {"dtype": "float16", "layout": "ragged", "batch": 3, "groups": 2, "heads": 6, "s_q": 9, "s_kv": 10}
    config |= {"lengths": (9, 0, 7), "d": 64, "scale": 1.0}
    assert changed(attention, config, {"s_q": 4, "batch": 2}) == config | {"s_q": 4, "batch": 2, "lengths": (4, 0)}
    assert changed(attention, config, {"groups": 8, "s_q": 20}) == config | {
        "groups": 8,
        "heads": 8,
        "s_q": 20,
        "s_kv": 20,
    }
    assert changed(attention, config, {"layout": "dense"}).lengths is None
    assert [changed(attention, config, bad) for bad in ({"d": 256}, {"d": 9}, {"s_kv": 8})] == [None] * 3


def test_simpler_values_are_valid_and_lead_to_the_simplest(attention):
    for index in range(10):
        config = attention.draw(index=index)
        for name, value in config.items():
            knob = knob_at(attention, config, name)
            while simpler := knob.simpler(value):
                assert all(one in knob and one != value for one in simpler)
                value = simpler[len(simpler) // 4]
            assert value == knob.ordered[0]
