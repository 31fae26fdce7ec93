"""The groups here are torch's fake ones, which have several ranks and exchange nothing."""

import pytest
import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg as fake
from torch.distributed import _functional_collectives as functional

import kernvet as kv

REDUCED = """
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

def reduced(x):  # the oracle goes on to serve other tests
    dist.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        dist.all_reduce(x)
    finally:
        dist.destroy_process_group()
    return x
"""


@pytest.fixture
def x():
    dist.init_process_group("fake", rank=0, world_size=2, store=fake.FakeStore())
    yield torch.randn(8, 64, generator=torch.Generator().manual_seed(0))
    dist.destroy_process_group()


def reduced(x, group=None):
    total = x.clone()
    dist.all_reduce(total, group=group)
    return total


def gathered(x):
    parts = [x.clone(), x.clone()]
    dist.all_gather(parts, x)
    return parts[0]


@torch.library.custom_op("kernvet_tests::reduced", mutates_args=())
def reduced_op(x: torch.Tensor) -> torch.Tensor:
    return reduced(x)


@torch.library.custom_op("kernvet_tests::copied", mutates_args=())
def copied_op(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


class ReducedBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return reduced(gradient)


def refused(verify, *args):
    with pytest.raises(kv.Failure) as raised:
        verify(*args)
    result = raised.value.result
    return result.verdict == "inconclusive" and "across 2 ranks" in result.reason


@pytest.mark.parametrize(
    "reference",
    [reduced, gathered, lambda x: reduced_op(x), lambda x: functional.all_reduce(x, "sum", dist.group.WORLD) * 1],
    ids=["in place", "gather", "custom op", "functional"],
)
def test_a_reference_that_calls_a_collective_is_inconclusive(reference, x):
    assert refused(kv.verify, lambda x: x.clone(), reference, x)
    assert refused(kv.assert_close, x.clone(), reference, x)


def test_so_is_one_whose_backward_does(x):
    assert refused(kv.using(backward=True, probes=["gradients"]).verify, lambda x: x.clone(), ReducedBackward.apply, x)


def test_a_rank_is_judged_on_what_it_computes_alone(x):
    alone = dist.new_group([0])
    for reference in (lambda x: reduced(x, alone), lambda x: copied_op(x), lambda x: x * 1 if len(x) else reduced(x)):
        assert kv.assert_close(x.clone(), reference, x).verdict == "pass"


def test_files(files, kernvet):
    problem = files.problem("reduced(x.clone())", top=REDUCED)
    ran = kernvet("check", problem, files.candidate("x.clone()"), "--json")
    assert ran.exit_code == 3 and "across 2 ranks" in ran.stdout
