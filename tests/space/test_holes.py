import itertools
import json
import random
import runpy
import time

import pytest

import kernvet as kv
from kernvet.space.holes import find_holes

FLAG = [False, True]


def as_set(holes):
    assert len({frozenset(hole.items()) for hole in holes}) == len(holes)
    return {frozenset(hole.items()) for hole in holes}


def parts(items, strength):
    return {frozenset(part) for size in range(strength + 1) for part in itertools.combinations(items, size)}


def smallest(undrawn, drawn):
    return {cell for cell in undrawn if all(cell - {item} in drawn for item in cell)}


def test_holes_are_those_that_brute_force_finds(small):
    with_holes = 0
    for seed in range(120):
        rng = random.Random(seed)
        one = small(rng)
        valid, suites, drawn = one.configs(), [], []
        for place in range(rng.randint(1, 3)):
            kept = {name: rng.sample(values, rng.randint(1, len(values))) for name, values in one.values.items()}
            kept = {name: values for name, values in kept.items() if rng.random() < 0.5}
            banned = {name: rng.choice(values) for name, values in one.values.items() if rng.random() < 0.5}

            def rule(c, banned=banned):
                return not banned or any(c[name] != value for name, value in banned.items())

            if own := [c for c in valid if rule(c) and all(c[name] in kept[name] for name in kept)]:
                suites.append((f"suite{place}", one.space().narrow(rule, **kept)))
                drawn += own
        if suites:
            can, may = (
                {frozenset(cell) for size in range(4) for cell in one.cells(configs, size)}
                for configs in (drawn, valid)
            )
            found = find_holes(suites, 3)
            assert as_set(found.holes) == smallest(may - can, can), seed
            with_holes += bool(found.holes)
    assert with_holes > 40


def cudnn_levels(suites):
    """For each suite and knob, the levels that it can draw: from the raw figures, without kernvet."""
    choices, ranges = [], []
    names = {"is_ragged_or_padded_or_full": "layout", "with_sliding_mask": "mask", "with_sink_token": "sink"}
    for suite in suites:
        fixed, choice, span = suite["fixed"], {}, {}
        choice["backward"] = {fixed.get("is_infer") is False}
        choice |= {name: {f"is_{name}" in fixed} for name in ("paged", "block_mask", "mxfp8")}
        for name, given in suite["knobs"].items():
            liked = given.get("with_high_probability", [])
            if "min" in given:
                span[name] = (given["min"], given["max"], liked)
                continue
            for side, knob in enumerate(key[:-4] for key in given if key.endswith("_min")):
                span[knob] = (given[f"{knob}_min"], given[f"{knob}_max"], [pair[side] for pair in liked])
            weights = given.get("s_q_distribution") or given.get("head_dim_distribution") or given
            name = {"s_q_s_kv": "lengths", "d_qk_d_v": "head_sizes", **names}.get(name, name)
            values = {{"True": True, "False": False}.get(value, value) for value, weight in weights.items() if weight}
            choice[name.removeprefix("with_").removeprefix("is_")] = values
        choices.append(choice)
        ranges.append(span)
    for knob in {knob for span in ranges for knob in span}:
        spans = [span[knob] for span in ranges if knob in span]
        points = {min(low for low, _, _ in spans), max(high for _, high, _ in spans)}
        points |= {value for low, high, liked in spans for value in liked if low <= value <= high}
        for choice, span in zip(choices, ranges, strict=True):
            if knob in span:
                choice[knob] = {n if n in points else "interior" for n in range(span[knob][0], span[knob][1] + 1)}
    switches = {knob for choice in choices for knob in choice if all(type(value) is bool for value in choice[knob])}
    return [{knob: {False} for knob in switches} | choice for choice in choices]


def test_cudnn(root):
    folder = root / "benchmarks/cudnn"
    suites = runpy.run_path(str(folder / "suites.py"))["suites"]
    start = time.process_time()
    found = find_holes([(suite.name, suite.space) for suite in suites], 3)
    assert time.process_time() - start < 5
    (cause,) = [cause for cause in found.causes if {"backward": True, "layout": "ragged", "sink": True} in cause.holes]
    assert "bwd" in cause.suite

    drawers = {}
    levels = cudnn_levels(json.loads((folder / "suites.json").read_text())["suites"].values())
    for place, suite in enumerate(levels):
        for item in ((knob, level) for knob in suite for level in suite[knob]):
            drawers[item] = drawers.get(item, 0) | 1 << place

    def who(cell):
        mask = 2 ** len(levels) - 1
        for item in cell:
            mask &= drawers[item]
        return mask

    holes, absent = set(), set()
    for cell in (cell for size in (2, 3) for cell in itertools.combinations(drawers, size)):
        if not who(cell) and len(dict(cell)) == len(cell):
            rests = {item[0]: frozenset(cell) - {item} for item in cell}
            if all(map(who, rests.values())):
                has = {knob: sum(1 << at for at, suite in enumerate(levels) if knob in suite) for knob in rests}
                lacked = sorted(knob for knob, rest in rests.items() if not who(rest) & has[knob])
                absent |= {(knob, rests[knob]) for knob in lacked[:1]}
                holes |= set() if lacked else {frozenset(cell)}
    assert as_set([hole for cause in found.causes if not cause.beside for hole in cause.holes]) == holes
    assert {(cause.knob, frozenset(rest.items())) for cause in found.causes for rest in cause.beside} == absent


def story(**sink):
    layouts = kv.Choice(["dense", "ragged"])
    return [
        ("forward", kv.Space(backward=False, layout=layouts, sink=kv.Choice(FLAG, **sink))),
        ("dense", kv.Space(backward=True, layout="dense", sink=kv.Choice(FLAG, **sink))),
        ("ragged", kv.Space(backward=True, layout="ragged")),
    ]


def test_a_lacking_knob_takes_its_default():
    assert find_holes(story(default=False), 2).holes == []
    (cause,) = find_holes(story(default=False), 3).causes
    assert cause.holes == ({"backward": True, "layout": "ragged", "sink": True},)
    assert (cause.suite, cause.change) == ("ragged", "add the knob sink, with True")


def test_without_a_default_it_is_reported_once_as_absent():
    assert find_holes(story(), 3).holes == [{"backward": True, "layout": "ragged", "sink": "absent"}]
    suites = [("a", kv.Space(x=0, y=0, page=kv.Int(1, 64))), ("b", kv.Space(x=1, y=1)), ("c", kv.Space(x=0, y=1))]
    assert [hole for hole in find_holes(suites, 2).holes if "page" in hole] == [{"page": "absent"}]


def test_defaults_must_agree():
    suites = [(name, kv.Space(k=kv.Choice([1, 2], default=value))) for name, value in (("a", 1), ("b", 2))]
    with pytest.raises(kv.BadInput, match="defaults 1 and 2"):
        find_holes([*suites, ("c", kv.Space())], 2)


def test_where_excuses_and_narrow_does_not():
    def rule(c):
        return c.layout == "dense" or c.d <= 128

    base = kv.Space(layout=kv.Choice(["dense", "ragged"]), d=kv.Int(8, 256, step=8))
    assert find_holes([("a", base.where(rule))], 2).holes == []
    (cause,) = find_holes([("a", base.narrow(rule))], 2).causes
    assert cause.holes == ({"layout": "ragged", "d": 256},)
    assert cause.change == f"loosen the narrow at {__file__}:{rule.__code__.co_firstlineno}"


def test_a_where_excuses_only_what_it_says():
    sinks = kv.Space(ragged=kv.Choice(FLAG), sink=True, d=kv.Int(1, 2)).where(lambda c: not (c.ragged and c.sink))
    plain = kv.Space(ragged=kv.Choice(FLAG), sink=False, d=kv.Choice([1]))
    holes = as_set(find_holes([("sinks", sinks), ("plain", plain)], 2).holes)
    assert holes == as_set([{"ragged": True, "d": 2}, {"sink": False, "d": 2}])


def test_a_rule_may_fail_on_the_values_of_another_suite():
    first = kv.Space(dtype="half", n=kv.Choice([1, 2]), m=lambda c: kv.Choice([{"half": 4}[c.dtype]]))
    first = first.where(lambda c: {"half": 2}[c.dtype] >= c.n)
    found = find_holes([("a", first), ("b", kv.Space(dtype="fp8", n=1, m=4))], 2)
    assert found.holes == [{"dtype": "fp8", "n": 2}]


def test_a_weight_of_zero_and_a_narrowed_range_leave_holes(attention):
    assert find_holes([("a", kv.Space(k=kv.Choice({"x": 1, "y": 0})))], 2).holes == [{"k": "y"}]
    narrow = attention.narrow(s_kv=kv.Int(1, 1024), lengths=lambda c: kv.Lengths(1, 1024, count=c.batch))
    assert as_set(find_holes([("a", narrow)], 1).holes) >= as_set([{"s_kv": 2048}, {"lengths": 0}])


def test_one_whole_space_has_no_holes(attention):
    found = find_holes([("a", attention)], 2)
    assert (found.holes, found.undecided) == ([], ())


def test_the_change_named_fills_the_holes():
    base = kv.Space(a=kv.Choice(range(3)), b=kv.Choice(range(3)), c=kv.Choice(FLAG))
    suites = {"one": base.narrow(a=[0, 1]), "two": base.narrow(b=[0, 1], c=False)}
    found = find_holes(suites.items(), 3)
    assert [(cause.suite, cause.change, len(cause.holes)) for cause in found.causes] == [("one", "let a be 2", 2)]
