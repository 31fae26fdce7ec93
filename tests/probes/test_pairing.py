"""Weights are paired by what they do where names do not say, and by names where they do."""

import pytest


def layers(names, spec="nn.Linear(64, 64)"):
    return "\n".join(f"self.{name} = {spec}" for name in names.split())


def parameters(names, value):
    return layers(names, f"nn.Parameter({value})")


@pytest.fixture
def verdict(check, files):
    def run(reference, candidate, probes=("weights",), **settings):
        problem = files.problem(reference[1], init=reference[0])
        return check(problem, files.candidate(candidate[1], init=candidate[0]), probes=probes, **settings).verdict

    return run


GATED = layers("gate up"), "F.silu(self.gate(x)) * self.up(x)"


@pytest.mark.parametrize(
    ("init", "forward", "expected"),
    [
        (layers("up_proj gate_proj"), "F.silu(self.gate_proj(x)) * self.up_proj(x)", "pass"),
        (layers("up_proj gate_proj"), "F.silu(self.up_proj(x)) * self.gate_proj(x)", "wrong"),
        (layers("up gate"), "F.silu(self.up(x)) * self.gate(x)", "wrong"),
        (layers("gate other"), "F.silu(self.other(x)) * self.gate(x)", "wrong"),
        (layers("gate_proj other"), "F.silu(self.other(x)) * self.gate_proj(x)", "inconclusive"),
        (layers("p q"), "F.silu(self.q(x)) * self.p(x)", "pass"),
        (layers("p q"), "F.silu(self.q(x)) * self.q(x)", "wrong"),
        (layers("p q"), "F.gelu(self.q(x)) * self.p(x)", "wrong"),
        (
            parameters("c d", "torch.zeros(64)") + "\n" + parameters("v w", "torch.randn(64, 64)"),
            "F.silu(x @ self.w + self.c) * (x @ self.v + self.d)",
            "pass",
        ),
        ("self.both = nn.Linear(64, 128)", "b, a = self.both(x).chunk(2, -1)\nreturn F.silu(a) * b", "pass"),
        ("self.both = nn.Linear(64, 128)", "y = self.both(x)\nreturn F.silu(y[:, ::2]) * y[:, 1::2]", "pass"),
        ("self.both = nn.Linear(64, 128)", "a, b = self.both(x).chunk(2, -1)\nreturn a.relu() * b", "wrong"),
        ("self.up_gate = nn.Linear(64, 128)", "b, a = self.up_gate(x).chunk(2, -1)\nreturn F.silu(a) * b", "pass"),
        ("self.gate_up = nn.Linear(64, 128)", "b, a = self.gate_up(x).chunk(2, -1)\nreturn F.silu(a) * b", "wrong"),
    ],
    ids=[
        "longer names",
        "longer names, swapped as the seed would have it",
        "the same names, swapped as the seed would have it",
        "one name, swapped",
        "one word, swapped",
        "other names",
        "one of them twice",
        "another fault",
        "transposed squares and zero biases",
        "packed",
        "interleaved",
        "packed, with a fault",
        "packed as its name says",
        "packed against its name",
    ],
)
def test_equal_shapes(verdict, init, forward, expected):
    assert verdict(GATED, (init, forward)) == expected


def test_numbers_that_speak_against_a_pairing_bar_a_pass(verdict):
    reference = layers("fc1 fc2"), "self.fc2(self.fc1(x).relu())"
    assert verdict(reference, (layers("l2 l1"), "self.l2(self.l1(x).relu())")) == "pass"
    assert verdict(reference, (layers("l1 l2"), "self.l1(self.l2(x).relu())")) == "inconclusive"


def test_cheaper_arithmetic_is_named_in_any_order(check, files):
    problem = files.problem(GATED[1], init=GATED[0])
    for names in ("p q", "q p"):
        forward = "g, u = (F.linear(x.half().float(), m.weight.half().float(), m.bias) for m in (self.p, self.q))"
        (finding,) = check(problem, files.candidate(f"{forward}\nreturn F.silu(g) * u", init=layers(names))).findings
        assert (finding.probe, finding.verdict) == ("precision", "wrong")


def test_a_small_error_under_guessed_pairs_is_steady(verdict):
    deep = "self.{} = nn.ModuleList(nn.Linear(64, 64) for _ in range(12))"
    loop = "for at, m in enumerate(self.{}):\n    x = F.linear(x, m.weight, {}).tanh()\nreturn x"
    reference = deep.format("ours"), loop.format("ours", "m.bias")
    assert verdict(reference, (deep.format("theirs"), loop.format("theirs", "m.bias if at else None"))) == "wrong"


def test_a_name_that_is_short_for_another_weights(verdict):
    reference = layers("fc") + "\n" + parameters("bias", "torch.randn(64)"), "self.fc(x).relu() + self.bias"
    init = parameters("weight", "torch.randn(64, 64)") + "\n" + parameters("extra bias", "torch.randn(64)")
    assert verdict(reference, (init, "F.linear(x, self.weight, self.bias).relu() + self.extra")) == "pass"


@pytest.mark.parametrize(("order", "expected"), [("0, 1, 2", "pass"), ("0, 2, 1", "wrong")])
def test_a_list_that_is_numbered_anew(verdict, order, expected):
    reference = (
        "self.net = nn.Sequential(*(m for _ in range(3) for m in (nn.Linear(64, 64), nn.Tanh())))",
        "self.net(x)",
    )
    init = "torch.rand(1)\nself.net = nn.Sequential(*(nn.Linear(64, 64) for _ in range(3)))"
    assert verdict(reference, (init, f"for at in ({order}):\n    x = self.net[at](x).tanh()\nreturn x")) == expected


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("a[0] a[2] a[4]", "b[0] b[1] b[2]"),
        ("fc1 fc2 fc3", "fc0 fc1 fc2"),
        ("fc1 fc2 fc3", "my_fc0 my_fc1 my_fc2"),
        ("fc fc1", "fc1 fc2"),
    ],
)
def test_numbers_that_mean_other_layers(verdict, ours, theirs):
    def model(names):
        lists = f"self.{names[0]} = nn.ModuleList([None] * 5)\n" if "[" in names else ""
        return lists + layers(names), "".join(f"x = self.{name}(x).tanh()\n" for name in names.split()) + "return x"

    assert verdict(model(ours), model(theirs)) == "pass"


def test_the_pairs_hold_at_sizes_that_make_shapes_equal(check, files):
    sized = {"init_args": "wide, narrow"}
    problem = files.problem(
        "self.a(x).relu().sum(1, True) * self.b(x)",
        init="self.a, self.b = nn.Linear(64, wide), nn.Linear(64, narrow)",
        top="WIDE, NARROW = 32, 16",
        init_inputs="WIDE, NARROW",
        **sized,
    )
    forward = "b, a = self.w(x).split(self.parts, 1)\nreturn a.relu().sum(1, True) * b"
    candidate = files.candidate(
        forward, init="self.w, self.parts = nn.Linear(64, wide + narrow), [narrow, wide]", **sized
    )
    assert check(problem, candidate, probes=("sizes",)).verdict == "pass"


ATTEND = "F.scaled_dot_product_attention({})"


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("q, k, v = self.qkv(x).chunk(3, -1)", "pass"),
        ("q, k, v = (t.flatten(1) for t in self.qkv(x).view(8, 4, 3, 16).unbind(2))", "pass"),
        ("k, q, v = self.qkv(x).chunk(3, -1)", "wrong"),
    ],
    ids=["in a row", "head by head", "swapped"],
)
def test_projections_that_a_name_lists_by_initials(verdict, split, expected):
    reference = layers("query key value out"), f"self.out({ATTEND.format('self.query(x), self.key(x), self.value(x)')})"
    init = "self.o = nn.Linear(64, 64)\nself.qkv = nn.Linear(64, 192)"
    assert verdict(reference, (init, f"{split}\nreturn self.o({ATTEND.format('q, k, v')})")) == expected


def test_the_reference_packs_what_the_candidate_keeps_apart(verdict):
    reference = "self.attention = nn.MultiheadAttention(64, 1)", "self.attention(x, x, x)[0]"
    for used, expected in [("self.q(x), self.k(x), self.v(x)", "pass"), ("self.q(x), self.k(x), self.k(x)", "wrong")]:
        assert verdict(reference, (layers("v k q o"), f"self.o({ATTEND.format(used)})")) == expected


NORMS = layers("first second", "nn.LayerNorm(64)"), "self.second(self.first(x).tanh())"
APART = parameters("p q", "torch.ones(64)") + "\n" + parameters("r s", "torch.zeros(64)")
PACKED = "self.all = nn.Parameter(torch.cat([torch.zeros(2, 64), torch.ones(2, 64)]))"


@pytest.mark.parametrize(
    ("init", "inner", "outer", "expected"),
    [
        (APART, "self.q, self.r", "self.p, self.s", "pass"),
        (APART, "self.q, self.r", "self.q, self.s", "fragile"),
        (APART, "self.r, self.q", "self.p, self.s", "wrong"),
        (APART + "\nself.register_buffer('scratch', torch.zeros(64))", "self.q, self.s", "self.p, self.r", "pass"),
        (PACKED, "self.all[3], self.all[0]", "self.all[2], self.all[1]", "pass"),
        (PACKED, "self.all[3], self.all[0]", "self.all[2], self.all[0]", "fragile"),
        ("self.table = torch.arange(100.0)", "None, None", "None, None", "fragile"),
    ],
)
def test_constants_that_look_alike(verdict, init, inner, outer, expected):
    assert verdict(NORMS, (init, f"F.layer_norm(F.layer_norm(x, [64], {inner}).tanh(), [64], {outer})")) == expected


def test_one_parameter_that_cannot_be_set_leaves_the_others_judged(check, files):
    norm = "self.norm = nn.LayerNorm(64)\n"
    problem = files.problem("self.norm(x) * self.scale", init=norm + parameters("scale", "torch.ones(64)"))
    init = norm + parameters("exponent", "torch.zeros(1, 1)")
    result = check(problem, files.candidate("self.norm(x) * self.exponent.exp()", init=init))
    assert result.verdict == "pass"
    assert [gap.message.split()[0] for gap in result.unchecked if gap.code == "weights"] == ["scale"]
    assert (
        check(problem, files.candidate("F.layer_norm(x, [64]) * self.exponent.exp()", init=init)).verdict == "fragile"
    )


def test_a_constant_that_is_folded_in_place_is_moved_ahead_of_that(verdict):
    reference = "self.norm = nn.LayerNorm(64)", "self.norm(x) * 2"
    folded = reference[0] + "\nself.norm.weight.data.mul_(2)"
    assert verdict(reference, (folded + "\nself.norm.bias.data.mul_(2)", "self.norm(x)")) == "pass"
    assert verdict(reference, (folded, "self.norm(x)")) == "fragile"


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (2, "wrong")])
def test_a_slice_has_its_gradient_judged(verdict, factor, expected):
    init = "self.both = nn.Parameter(torch.stack([torch.ones(64), torch.zeros(64)], 1))"
    forward = f"g, b = self.both.T\nreturn F.layer_norm(x, [64], g) + (b.detach() + (b - b.detach()) * {factor})"
    reference = "self.norm = nn.LayerNorm(64)", "self.norm(x)"
    assert verdict(reference, (init, forward), probes=("gradients",), backward=True) == expected


STATISTICS = "\n".join(
    f"self.register_buffer('{name}', torch.{fill}(64))"
    for name, fill in zip("abcd", ["zeros", "zeros", "ones", "ones"], strict=True)
)
STACKED = "self.register_buffer('s', torch.cat([torch.ones(2, 64), torch.zeros(2, 64)]))"


@pytest.mark.parametrize(
    ("init", "inner", "outer", "expected"),
    [
        (STATISTICS, "self.b, self.c, training=True", "self.a, self.d", "pass"),
        (STATISTICS, "self.b, self.c, training=True, momentum=0.9", "self.a, self.d", "wrong"),
        (STATISTICS, "None, None, training=True", "self.a, self.d", "wrong"),
        (STACKED, "self.s[2], self.s[1], training=True", "self.s[3], self.s[0]", "pass"),
        (STACKED, "None, None, training=True", "self.s[3], self.s[0]", "wrong"),
    ],
)
def test_running_statistics_under_other_names(verdict, init, inner, outer, expected):
    reference = layers("first second", "nn.BatchNorm1d(64, affine=False)"), NORMS[1]
    forward = f"F.batch_norm(F.batch_norm(x, {inner}).tanh(), {outer}, training=True)"
    assert verdict(reference, (init, forward), mode="train") == expected


def test_statistics_that_the_candidate_lacks_are_named(check, files):
    problem = files.problem("self.bn(x)", init="self.bn = nn.BatchNorm1d(64, affine=False)")
    result = check(problem, files.candidate("F.batch_norm(x, None, None, training=True)"), mode="train")
    assert result.verdict == "pass"
    assert any("bn.running_mean" in gap.message and "bn.running_var" in gap.message for gap in result.unchecked)


def test_states_in_a_list_that_is_numbered_anew_are_not_mistaken_in_a_timing(check, files):
    block, init = (
        "nn.Linear(64, 64), nn.BatchNorm1d(64)",
        "self.net = nn.Sequential(*(m for _ in range(4) for m in ({})))",
    )
    problem = files.problem("self.net(x)", init=init.format(block + ", nn.Identity()"))
    result = check(
        problem, files.candidate("self.net(x)", init=init.format(block)), mode="train", timing=True, probes=("timing",)
    )
    assert (result.verdict, result.speedup is None) == ("pass", False)


def test_a_norm_folded_into_a_scale_and_a_shift_is_not_rejected(verdict):
    normed = "self.norm = nn.BatchNorm1d(64)", "self.norm(x)"
    folded = parameters("scale", "torch.ones(64) / (1 + 1e-5) ** 0.5") + "\n" + parameters("shift", "torch.zeros(64)")
    assert verdict(normed, (folded, "x * self.scale + self.shift")) == "pass"
