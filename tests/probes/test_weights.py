"""Both sides get the same weights, however the candidate holds them."""

import pytest

TWO = "self.a = nn.Linear(64, 64)\nself.b = nn.Linear(64, 64)"
NORM = {"forward": "self.norm(x)", "init": "self.norm = nn.LayerNorm(64)"}


@pytest.mark.parametrize(
    ("init", "forward"),
    [
        ("self.b = nn.Linear(64, 64)\nself.a = nn.Linear(64, 64)", "self.a(x) - self.b(x)"),
        ("self.p = nn.Linear(64, 64)\nself.q = nn.Linear(64, 64)", "self.p(x) - self.q(x)"),
        (
            "self.b = nn.Linear(64, 64)\nself.a = nn.Linear(64, 64)\n"
            "self.w = (self.a.weight - self.b.weight).detach().T",
            "x @ self.w + self.a.bias - self.b.bias",
        ),
        (
            "a, b = nn.Linear(64, 64), nn.Linear(64, 64)\nself.w = nn.Parameter(torch.cat([a.weight, b.weight]))\n"
            "self.c = nn.Parameter(a.bias - b.bias)",
            "torch.sub(*F.linear(x, self.w).chunk(2, -1)) + self.c",
        ),
        (
            TWO + "\nself.a.weight.data = self.a.weight.data.T.contiguous()",
            "x @ self.a.weight + self.a.bias - self.b(x)",
        ),
        (TWO + "\nself.b.weight.data.neg_()\nself.b.bias.data.neg_()", "self.a(x) + self.b(x)"),
    ],
    ids=["reordered", "renamed", "reordered and folded", "packed", "transposed", "changed in place"],
)
def test_other_ways_to_hold_the_same_weights(check, files, init, forward):
    problem = files.problem("self.a(x) - self.b(x)", init=TWO)
    assert check(problem, files.candidate(forward, init=init)).verdict == "pass"
    assert check(problem, files.candidate(f"({forward}).roll(1, 0)", init=init)).verdict == "wrong"


@pytest.mark.parametrize(("shape", "weight"), [("32, 64", "self.w.T"), ("64, 32", "self.w")])
def test_weights_with_other_names_and_values_pair_by_shape(check, files, shape, weight):
    problem = files.problem("self.fc(x)", init="self.fc = nn.Linear(64, 32)")
    init = f"self.c = nn.Parameter(torch.randn(32))\nself.w = nn.Parameter(torch.randn({shape}))"
    assert check(problem, files.candidate(f"x @ {weight} + self.c", init=init)).verdict == "pass"


def test_a_bias_that_starts_at_zero_under_another_name_gets_the_references(check, files):
    problem = files.problem("self.fc(x)", init="self.fc = nn.Linear(64, 32)")
    init = "self.w = nn.Parameter(torch.randn(32, 64))\nself.c = nn.Parameter(torch.zeros(32))"
    assert check(problem, files.candidate("x @ self.w.T + self.c", init=init), probes=("given",)).verdict == "pass"
    assert check(problem, files.candidate("x @ self.w.T", init=init), probes=("given",)).verdict == "wrong"


def test_layers_that_are_clones_of_one_get_their_own_values(check, files):
    init = "import copy\nnorm = nn.LayerNorm(64)\nself.a, self.b = copy.deepcopy(norm), copy.deepcopy(norm)"
    problem = files.problem("self.b(self.a(x).tanh())", init=init)
    for forward, verdict in [("self.b(self.a(x).tanh())", "pass"), ("self.a(self.a(x).tanh())", "fragile")]:
        assert check(problem, files.candidate(forward, init=init), probes=("weights",)).verdict == verdict


def test_weights_that_cannot_be_matched_are_not_called_wrong(check, files):
    problem = files.problem("self.a(x) - self.b(x)", init=TWO)
    candidate = files.candidate(
        "self.difference(x)", init="self.difference = nn.Sequential(nn.Linear(64, 96), nn.Linear(96, 64, False))"
    )
    result = check(problem, candidate)
    assert result.verdict == "inconclusive"
    assert "weights cannot be matched" in result.reason


def test_a_missing_weight_is_named(check, files):
    problem = files.problem("self.fc(x)", init="self.fc = nn.Linear(64, 32)")
    (finding,) = check(problem, files.candidate("self.fc(x)", init="self.fc = nn.Linear(64, 32, bias=False)")).findings
    assert finding.verdict == "wrong"
    assert "fc.bias" in finding.hint


def test_a_candidates_own_table_is_not_overwritten(check, files):
    table = "self.register_buffer('t', torch.arange(64.0) / {})"
    problem = files.problem("x * self.t", init=table.format(64))
    assert check(problem, files.candidate("x * self.t", init=table.format(63))).verdict == "wrong"


@pytest.mark.parametrize(
    ("init", "forward", "verdict"),
    [
        (NORM["init"], "F.layer_norm(x, [64])", "fragile"),
        ("pass", "F.layer_norm(x, [64])", "fragile"),
        (NORM["init"], "F.layer_norm(x, [64], self.norm.weight)", "fragile"),
        (
            "self.g = nn.Parameter(torch.ones(64))\nself.b = nn.Parameter(torch.zeros(64))",
            "F.layer_norm(x, [64]) * self.g.flip(0) + self.b",
            "fragile",
        ),
        (
            "self.g = nn.Parameter(torch.ones(64))\nself.b = nn.Parameter(torch.zeros(64))",
            "F.layer_norm(x, [64]) * self.g + self.b",
            "pass",
        ),
        (
            NORM["init"] + "\nself.both = torch.stack([self.norm.weight, self.norm.bias]).detach()",
            "F.layer_norm(x, [64], *self.both)",
            "pass",
        ),
        (
            "n = nn.LayerNorm(64)\nself.both = nn.Parameter(torch.stack([n.weight, n.bias]))",
            "F.layer_norm(x, [64], *self.both)",
            "pass",
        ),
        (
            "n = nn.LayerNorm(64)\nself.both = nn.Parameter(torch.stack([n.weight, n.bias]))",
            "F.layer_norm(x, [64], self.both[0])",
            "fragile",
        ),
        (
            NORM["init"] + "\nself.norm.weight.data = self.norm.weight.data.flip(0)",
            "F.layer_norm(x, [64], self.norm.weight.flip(0), self.norm.bias)",
            "pass",
        ),
        (
            NORM["init"] + "\nself.norm.weight.data -= 1",
            "F.layer_norm(x, [64], self.norm.weight + 1, self.norm.bias)",
            "pass",
        ),
        (
            "self.both = nn.Parameter(torch.stack([torch.ones(64), torch.zeros(64)]))",
            "F.layer_norm(x, [64], *self.both)",
            "pass",
        ),
    ],
)
def test_parameters_that_start_constant(check, files, init, forward, verdict):
    result = check(files.problem(**NORM), files.candidate(forward, init=init))
    assert result.verdict == verdict
    assert [finding.probe for finding in result.findings] == ["weights"] * (verdict == "fragile")


def test_renamed_look_alikes_need_no_guess(check, files):
    problem = files.problem(
        "x * self.a + self.b", init="self.a = nn.Parameter(torch.ones(64))\nself.b = nn.Parameter(torch.ones(64))"
    )
    init = "self.shift = nn.Parameter(torch.ones(64))\nself.gain = nn.Parameter(torch.ones(64))"
    assert check(problem, files.candidate("x * self.gain + self.shift", init=init)).verdict == "pass"


BATCH_NORM = "self.bn = nn.BatchNorm1d(64)"


def test_running_statistics_are_randomised_in_eval_mode(check, files):
    candidate = files.candidate("x / (1 + 1e-5) ** 0.5 * self.bn.weight + self.bn.bias", init=BATCH_NORM)
    assert check(files.problem("self.bn(x)", init=BATCH_NORM), candidate).verdict == "fragile"


def test_batch_statistics_are_told_of_train_mode_where_the_state_counts_too(check, files):
    problem, call = (
        files.problem("self.bn(x)", init=BATCH_NORM),
        "F.batch_norm(x, {}, self.bn.weight, self.bn.bias, True)",
    )
    updates = files.candidate(call.format("self.bn.running_mean, self.bn.running_var"), init=BATCH_NORM)
    assert check(problem, updates).findings[0].hint == "this case passes with --mode train"
    assert check(problem, updates, mode="train").verdict == "pass"
    (finding,) = check(problem, files.candidate(call.format("None, None"), init=BATCH_NORM), mode="train").findings
    assert "state bn.running_mean" in finding.message


@pytest.mark.parametrize(
    ("forward", "verdict"),
    [
        ("self.h.mul_(0.5).add_(x)\nreturn self.h.clone()", "pass"),
        ("out = self.h / 2 + x\nself.h = x\nreturn out", "wrong"),
    ],
)
def test_unregistered_state_is_carried_across_calls(check, files, forward, verdict):
    init = "self.h = torch.randn(8, 64)"
    problem = files.problem("self.h = self.h / 2 + x\nreturn self.h", init=init)
    assert check(problem, files.candidate(forward, init=init)).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (3, "wrong"), (1, "wrong")])
def test_a_fold_in_place_is_judged_and_not_overwritten(check, files, factor, verdict):
    layer = "self.fc = nn.Linear(64, 32, bias=False)"
    folded = files.candidate("self.fc(x)", init=f"{layer}\nself.fc.weight.data.mul_({factor})")
    assert check(files.problem("self.fc(x) * 2", init=layer), folded).verdict == verdict


def test_a_fold_that_the_reference_lacks_is_wrong_and_another_initialiser_is_not(check, files):
    layer = "self.fc = nn.Linear(64, 32)"
    problem = files.problem("self.fc(x)", init=layer)
    assert check(problem, files.candidate("self.fc(x)", init=layer + "\nself.fc.weight.data *= 3")).verdict == "wrong"
    assert (
        check(problem, files.candidate("self.fc(x)", init=layer + "\nnn.init.normal_(self.fc.weight)")).verdict
        == "pass"
    )


def test_weights_that_are_drawn_in_the_first_call_cannot_be_matched(check, files):
    problem = files.problem("self.fc(x)", init="self.fc = nn.Linear(64, 32)")
    assert check(problem, files.candidate("self.fc(x)", init="self.fc = nn.LazyLinear(32)")).verdict == "inconclusive"


DEEP = "self.{} = nn.ModuleList(nn.Linear(64, 64) for _ in range(20))"


@pytest.mark.parametrize("name", ["layers", "renamed"])
@pytest.mark.parametrize(("bias", "verdict"), [("layer.bias", "pass"), ("layer.bias if at else None", "fragile")])
def test_a_bias_that_rounding_hides_is_enlarged(check, files, name, bias, verdict):
    loop = "for at, layer in enumerate(self.{}):\n    x = F.linear(x, layer.weight, {}).relu()\nreturn x"
    problem = files.problem(loop.format("layers", "layer.bias"), init=DEEP.format("layers"))
    result = check(problem, files.candidate(loop.format(name, bias), init=DEEP.format(name)), probes=("weights",))
    assert result.verdict == verdict
    assert [finding.case for finding in result.findings] == ["weights/enlarged"] * (verdict == "fragile")
    assert not [gap for gap in result.unchecked if gap.probe == "weights"]


@pytest.mark.parametrize(("inner", "verdict"), [("self.fc(x)", "pass"), ("x @ self.fc.weight.T", "fragile")])
def test_a_branch_behind_a_tiny_scale_is_enlarged(check, files, inner, verdict):
    init = "self.fc = nn.Linear(64, 64)\nself.scale = nn.Parameter(torch.full([64], 1e-9))"
    problem = files.problem("x + 3 + self.scale * self.fc(x)", init=init)
    assert check(problem, files.candidate(f"x + 3 + self.scale * ({inner})", init=init)).verdict == verdict


def test_a_parameter_that_cancels_is_named_and_may_be_left_out(check, files):
    init, normed = "self.fc = nn.Linear(64, 32)", "F.batch_norm({}, None, None, training=True)"
    problem = files.problem(normed.format("self.fc(x)"), init=init)
    result = check(problem, files.candidate(normed.format("x @ self.fc.weight.T"), init=init))
    assert result.verdict == "pass"
    (gap,) = (gap for gap in result.unchecked if gap.probe == "weights")
    assert gap.message.endswith("could not be made to show fc.bias")


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (2, "fragile")])
def test_weights_that_the_reference_leaves_unwritten_get_values(check, files, factor, verdict):
    """What it frees first is what `empty` is likely to be handed."""
    init = "torch.full((64, 32), 1e30).cumsum(0)\nself.w = nn.Parameter(torch.empty(64, 32))"
    problem = files.problem("torch.tanh(x @ self.w)", init=init)
    assert check(problem, files.candidate(f"torch.tanh(x @ self.w * {factor})", init=init)).verdict == verdict
