from types import SimpleNamespace

import pytest
import torch

from kernvet.core.case import Case
from kernvet.numerics.formats import Arithmetic
from kernvet.oracle.expected import Grounds, Made
from kernvet.oracle.runner import Runner
from kernvet.problems.pair import Problem
from kernvet.problems.source import Traits
from kernvet.problems.wrappers import Promise
from kernvet.tensors.trees import Arguments, Outputs


@pytest.fixture
def under():
    """`under(contracts, reference, *args)` gives a function that judges an output, with no process."""

    def bind(contracts, function, *args):
        reference = SimpleNamespace(
            contracts=contracts,
            device="cpu",
            traits=Traits(),
            stateful=False,
            stepped=False,
            resized=False,
            states=[],
            input_names={},
            promise=lambda key: Promise(),
            model=lambda weights: function,
            problem=Problem("problem.py"),
            source=SimpleNamespace(
                peer=lambda: None, about_contracts=lambda: "problem.py:1: get_contracts:", gradient_contracts=dict
            ),
        )
        made = Made(Case("given", "0"), Runner(reference, [Arguments.of(args, {})], {}), Grounds(Arithmetic()))

        def judge(output, precision=None, tolerances=None):
            with torch.random.fork_rng([]):
                return made.judge(Outputs.of({"output": output}), precision, tolerances, True)

        return judge

    torch.manual_seed(0)
    return bind
