"""A model of many layers, judged part by part."""

import pytest
import torch

from kernvet.problems.parts import tapped

BLOCK = """
class Block(nn.Module):
    def __init__(self, number):
        super().__init__()
        self.number, self.fc, self.norm = number, {linear}(32, 32), nn.LayerNorm(32)

    def forward(self, x):
        return {forward}
"""
USUAL = "self.norm(F.relu(self.fc(x)))"
OTHER = """
class Other(nn.Linear):
    def forward(self, x):
        return {}
"""
WIDE = "F.linear(x.float(), self.weight.float(), self.bias.float()).to(x.dtype)"


@pytest.fixture
def judged(check, files):
    def run(depth, dtype, forward=USUAL, linear=WIDE, end="self.layers(x)"):
        init = f"self.layers = nn.Sequential(*map(Block, range({depth}))).to(torch.{dtype})\n"
        init += "for block in self.layers:\n    nn.init.normal_(block.fc.weight, std=0.5)"
        inputs = f"torch.randn(16, 32).to(torch.{dtype})"
        problem = files.problem(
            "self.layers(x)", inputs, init=init, top=BLOCK.format(linear="nn.Linear", forward=USUAL)
        )
        top = OTHER.format(linear) + BLOCK.format(linear="Other", forward=forward)
        return check(problem, files.candidate(end, init=init, top=top), probes=("given",))

    return run


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"forward": f"{USUAL} * (1.01 if self.number == 2 else 1)"}, "the submodule layers.2"),
        ({"forward": "self.norm(F.gelu(self.fc(x)))"}, "the code that leads to the submodule layers.0.norm"),
        ({"linear": "F.linear(x, self.weight)"}, "is the submodule layers.0.fc"),
        ({"linear": f"{WIDE}.relu()", "forward": "self.norm(self.fc(x)) + (self.number == 3)"}, "submodule layers.3"),
        ({"end": "self.layers(x) * 1.01"}, "comes after the last of them"),
    ],
)
def test_a_failure_names_the_first_part_that_goes_wrong(judged, change, named):
    (found,) = judged(4, "float32", **change).findings
    assert found.verdict == "wrong" and found.hint.endswith(named), found.hint


@pytest.mark.parametrize("change", [{}, {"linear": f"{WIDE}.relu()", "forward": "self.norm(self.fc(x))"}])
def test_a_deep_network_of_16_bits_passes(judged, change):
    result = judged(16, "bfloat16", **change)
    assert result.verdict == "pass" and "part by part" in str(result.unchecked), result.reason
    assert ("differs from the reference at layers.0.fc" in str(result.notes)) == bool(change)


def test_a_submodule_that_writes_its_input_does_so_for_its_caller():
    model, x = torch.nn.Sequential(torch.nn.Sequential(torch.nn.ReLU(inplace=True))), torch.tensor([-1.0, 2.0])
    with tapped(model, ["0", "0.0"]) as taps:
        model(x.clone())
    with tapped(model, ["0", "0.0"], taps):
        assert (model(x) + x).tolist() == [0, 4]


def test_a_fault_that_its_rounding_hides_is_found(judged, pasted):
    slip = "self.norm(F.relu(self.fc(x + 0.08 if self.number == 14 else x)))"
    (found,) = judged(16, "bfloat16", slip).findings
    assert (found.verdict, found.case) == ("wrong", "given/parts:0") and "layers.14.fc" in found.hint
    assert pasted(found.replay).exit_code == 1


def test_a_deep_network_with_no_part_in_common_stays_inconclusive(judged):
    end = """
        for block in self.layers:
            x = F.layer_norm(F.linear(x.float(), block.fc.weight.float(), block.fc.bias.float()).relu(), (32,))
            x = x.bfloat16()
        return x
    """
    assert "too wide" in judged(16, "bfloat16", end=end).reason
