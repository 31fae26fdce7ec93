import math
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernvet.backends.devices import open_device
from kernvet.oracle.sizes.cost import Cost
from kernvet.oracle.sizes.reduction import Budget, Reduction, halves
from kernvet.problems.formats import open_source
from kernvet.problems.pair import Problem


def reduction(sizes, shape, init=(), valid=lambda sizes: True, weights=0):
    def weigh(cut):
        now = sizes | cut
        if not valid(now):
            raise ValueError
        lengths = tuple(now[name] for name in shape)
        return Cost(math.prod(lengths) + weights, (lengths,), repr([now[name] for name in init]))

    return Reduction(sizes, SimpleNamespace(weigh=weigh, outline=weigh, full=weigh({})))


@settings(derandomize=True, deadline=None)
@given(st.integers(4, 2**31))
def test_halves_are_about_half_and_odd_stays_odd(size):
    assert all(size * 0.43 <= half <= size // 2 + 1 and half < size for half in halves(size))
    assert size % 2 == 0 or halves(size)[0] % 2 == 1


@pytest.mark.parametrize(("size", "half"), [(4096, 2048), (4095, 2047), (1000, 496), (768, 384)])
def test_divisibility_is_kept(size, half):
    assert halves(size)[0] == half


def test_only_the_batch_is_cut_if_that_is_enough():
    assert reduction({"n": 4096, "d": 1000}, "nd").fit(16_000) == {"n": 16}


def test_equal_sizes_move_together_and_settings_stay():
    sizes = {"b": 64, "h": 512, "w": 512, "k": 7}
    assert reduction(sizes, "bhwk", init="k").fit(2 * 64 * 64 * 7) == {"b": 2, "h": 64, "w": 64}


def test_a_step_that_the_reference_refuses_is_not_taken():
    sizes = reduction({"b": 2, "h": 224, "c": 4096}, "bhc", valid=lambda sizes: sizes["h"] == 224).fit(2 * 224 * 16)
    assert sizes == {"c": 16}


def test_groups_move_with_the_width():
    sizes = {"b": 2, "width": 8192, "groups": 256}
    cut = reduction(sizes, ["b", "width"], init=["width", "groups"]).fit(256)
    assert cut == {"width": 128, "groups": 16}


def test_sizes_are_not_cut_for_nothing():
    assert reduction({"b": 2, "h": 4096}, "bh", weights=8192).fit(100) == {"h": 2048}


def budget(files, forward, inputs, **problem):
    return Budget(
        Problem(files.problem(forward, inputs, top="rows = 2**30", **problem)), open_device("cpu"), open_source
    )


def test_sizes_that_only_real_tensors_refuse_are_not_chosen(files):
    assert budget(files, "x[torch.tensor([2**19])]", "torch.ones(rows, 8)").sizes() == {"rows": 2**20}


def test_no_output_is_left_empty(files):
    assert budget(files, "x[2**19 :]", "torch.ones(rows, 16)").sizes() == {"rows": 2**20}


def test_a_constructor_that_reads_a_value_is_weighed_in_full(files):
    found = budget(files, "x * self.rate", "torch.ones(rows)", init="self.rate = torch.linspace(1, 2, 3)[1].item()")
    assert found.work({}) > 2**31


def test_a_repeated_width_is_cut(files):
    problem = files.problem("x * 2", "torch.ones(*widths)", top="widths = [2**16] * 2")
    assert Budget(Problem(problem), open_device("cpu"), open_source).sizes() == {"widths[:]": 1024}


def test_a_batch_norm_keeps_enough_values_to_be_steady():
    def weigh(cut):
        side = cut.get("side", 224)
        return Cost(side**2, ((2, side, side),), "", fewest_normed=2 * math.ceil(side / 32) ** 2)

    scales = SimpleNamespace(weigh=weigh, outline=weigh, full=weigh({}))
    assert Reduction({"side": 224}, scales).fit(100) == {"side": 112}


def test_a_width_is_not_cut_for_the_sake_of_a_length():
    def weigh(cut):
        steps, width = cut.get("steps", 256), cut.get("width", 256)
        return Cost(steps * (4096 + width**2), ((steps, width, steps),), repr([width]))

    scales = SimpleNamespace(weigh=weigh, outline=weigh, full=weigh({}))
    assert Reduction({"steps": 256, "width": 256}, scales).fit(6 * 4096) == {"steps": 4, "width": 32}
