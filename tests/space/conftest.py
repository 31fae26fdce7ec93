"""Small random spaces, each with a plain description from which a test can list its configs by brute force."""

import itertools
from dataclasses import dataclass

import pytest

import kernvet as kv


def refusing(pattern):
    return lambda c: not all(c[name] == value for name, value in pattern.items())


@dataclass
class Small:
    values: dict  # every value that a knob may have
    levels: dict  # for a number, the values that are levels of their own; the rest is its interior
    knobs: dict
    rules: list
    implied: list  # what the dependent knobs say

    def space(self):
        space = kv.Space(**self.knobs)
        for rule in self.rules:
            space = space.where(rule)
        return space

    def configs(self):
        every = (dict(zip(self.values, row, strict=True)) for row in itertools.product(*self.values.values()))
        return [config for config in every if all(rule(config) for rule in self.rules + self.implied)]

    def cells(self, configs, strength):
        def level(name, value):
            return value if value in self.levels.get(name, [value]) else "interior"

        rows = [[(name, level(name, config[name])) for name in sorted(config)] for config in configs]
        return {cell for row in rows for cell in itertools.combinations(row, min(strength, len(row)))}


def make_small(rng):
    small = Small({}, {}, {}, [], [])
    for name in "abcde"[: rng.randint(1, 5)]:
        if rng.random() < 0.3:
            high, step = rng.randint(1, 6), rng.randint(1, 2)
            values = list(range(1, high + 1, step))
            favourites = rng.sample(values, rng.randint(0, 1))
            small.knobs[name] = kv.Int(1, high, step=step, favourites=favourites)
            small.levels[name] = [values[0], values[-1], *favourites]
        else:
            values = list(range(rng.randint(1, 4)))
            small.knobs[name] = kv.Choice({value: rng.choice([1, 1, 2, 0.5]) for value in values})
        small.values[name] = values
    if rng.random() < 0.4:
        parent = rng.choice(list(small.values))
        table = {value: rng.sample("xyz", rng.randint(0, 3)) for value in small.values[parent]}
        small.knobs = {"follower": lambda c: kv.Choice(table[c[parent]]), **small.knobs}
        small.values["follower"] = list("xyz")
        small.implied.append(lambda c: c["follower"] in table[c[parent]])
    for _ in range(rng.randint(0, 4)):
        names = rng.sample(list(small.values), min(rng.randint(1, 3), len(small.values)))
        small.rules.append(refusing({name: rng.choice(small.values[name]) for name in names}))
    if "c" in small.values and rng.random() < 0.3:
        small.rules.append(lambda c: c["a"] + c["b"] >= c["c"])
    return small


@pytest.fixture
def small():
    return make_small


@pytest.fixture
def attention():
    return kv.Space(
        dtype=kv.Choice({"float16": 3, "bfloat16": 1}),
        layout=kv.Choice(["dense", "ragged"]),
        batch=kv.Int(1, 8, favourites=[4]),
        groups=kv.Int(1, 8, pow2=True),
        heads=lambda c: kv.Int(c.groups, 32, step=c.groups),
        s_q=kv.Int(1, 1024),
        s_kv=lambda c: kv.Int(c.s_q, 2048),
        lengths=lambda c: kv.Lengths(0, c.s_q, count=c.batch) if c.layout == "ragged" else None,
        d=kv.Int(8, 256, step=8, favourites=[64, 128]),
        scale=kv.Float(0.01, 4),
    ).where(lambda c: c.layout == "dense" or c.d <= 128)
