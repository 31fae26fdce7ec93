"""Running each configuration of an autotuner, with the trial launches that a GPU would make first."""

import pytest
import torch
import triton
import triton.language as tl

from kernvet.backends.triton import metered
from kernvet.backends.triton.errors import KernelCompileError
from kernvet.core.aborts import OutOfBounds

CONFIGS = [
    triton.Config({"BLOCK": 2}),
    triton.Config({"BLOCK": 8}, num_warps=2),
    triton.Config({"BLOCK": 8}, num_warps=8),
    triton.Config({"BLOCK": 4}),
]


@triton.jit
def mark(x, n, BLOCK: tl.constexpr, LIMIT: tl.constexpr = 8):
    tl.static_assert(BLOCK <= LIMIT)
    tl.store(x, BLOCK)


@triton.jit
def increment(x, n, BLOCK: tl.constexpr):
    tl.store(x, tl.load(x) + 1)


@triton.jit
def mark_tile(x, n, BLOCK: tl.constexpr):
    tl.store(x + tl.program_id(0), BLOCK)


def run(kernel, config, *, start=0.0, size=1, n=8, grid=(1,), target=None, **constants):
    x = torch.full((size,), start)
    with metered(None, config=config, target=target) as meter:
        kernel[grid](x, n, **constants)
    return x.sum().item(), meter


def tuned(kernel, configs=CONFIGS, **options):
    return triton.autotune(configs, ["n"], **options)(kernel)


def test_each_distinct_configuration_has_a_number():
    kernel = tuned(mark)
    assert [run(kernel, k)[0] for k in range(4)] == [8, 4, 2, 8]
    assert not kernel.cache
    for _ in range(2):
        value, meter = run(kernel, None)
        assert (value, meter.configs, meter.chosen) == (8, 3, ["mark: BLOCK=8, num_warps=2, num_stages=3"])
    assert run(kernel, 1)[0] == 4


def test_only_autotuners_count_and_only_after_pruning():
    assert run(mark, 0, BLOCK=2)[1].configs == 0
    assert run(tuned(mark, CONFIGS[:1]), 3)[1].configs == 1
    assert run(tuned(mark, prune_configs_by={"early_config_prune": lambda c, *_, **__: c[:2]}), 0)[1].configs == 2


def test_options_count_with_a_target_and_come_last():
    meter = run(tuned(mark), 3, target="sm_90")[1]
    assert (meter.configs, meter.chosen) == (4, ["mark: BLOCK=8, num_warps=8, num_stages=3"])


def test_a_failed_assertion_is_passed_over_in_trials_too():
    assert [run(tuned(mark), k, LIMIT=4)[0] for k in range(3)] == [4, 4, 2]
    with pytest.raises(KernelCompileError, match="static assertion"):
        run(tuned(mark), 1, LIMIT=1)


def test_a_missing_restore_shows_on_the_first_call_of_each_key():
    kernel = tuned(increment)
    assert [run(kernel, 0, n=n)[0] for n in (8, 8, 9)] == [2, 1, 2]


def test_there_are_no_trials_where_a_gpu_makes_none():
    assert run(tuned(increment, CONFIGS[:1]), 0)[0] == 1
    kernel = tuned(increment)
    assert [run(kernel, config)[0] for config in (None, 0)] == [1, 1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"restore_value": ["x"]}, 6),
        ({"reset_to_zero": ["x"]}, 1),
        ({"pre_hook": lambda named, reset_only=False: named["x"].fill_(3)}, 4),
        ({"configs": [triton.Config({"BLOCK": b}, pre_hook=lambda named: named["x"].zero_()) for b in (1, 2)]}, 1),
        ({"restore_value": ["x"], "do_bench": lambda *_, **__: 1 / 0}, 6),
    ],
)
def test_hooks_undo_the_trials(options, expected):
    assert run(tuned(increment, **options), 0, start=5.0)[0] == expected


def test_what_another_configuration_leaves_in_a_workspace_shows():
    tiles = {"size": 4, "grid": lambda meta: (8 // meta["BLOCK"],)}
    assert run(tuned(mark_tile), 0, **tiles)[0] == 12
    assert run(tuned(mark_tile, reset_to_zero=["x"]), 0, **tiles)[0] == 8


def test_a_fault_in_a_trial_names_the_configuration_tried():
    with metered(None, config=0) as meter, pytest.raises(OutOfBounds):
        tuned(mark_tile)[lambda meta: (8 // meta["BLOCK"],)](torch.zeros(1), 8)
    assert meter.chosen == ["mark_tile: BLOCK=4, num_warps=4, num_stages=3 (in a trial launch)"]
