import torch

from kernvet.numerics.envelope import Envelope, Truth
from kernvet.numerics.families import FAMILIES
from kernvet.numerics.formats import Arithmetic


def truth_of(function):
    def run(context):
        with context:
            return {"output": function()}

    return Truth(run)


def test_the_exact_run_sees_through_casts_and_views():
    x = torch.linspace(0, 1, 64)

    def reference():
        y = (x / 3).half().float()
        y.view(8, 8)[2].add_(x[:8].exp())
        return y

    expected = x.double() / 3
    expected[16:24] += x[:8].double().exp()
    assert torch.equal(truth_of(reference).exact["output"], expected)


def test_a_shadow_run_changes_no_weights_and_no_global_state():
    norm, x = torch.nn.BatchNorm1d(8).eval().requires_grad_(False), torch.randn(4, 8)
    before = torch.get_rng_state()
    Envelope(truth_of(lambda: norm(x)), Arithmetic(), 0).bands(4)
    assert torch.equal(norm.running_var, torch.ones(8))
    assert torch.equal(torch.get_rng_state(), before)
    assert (torch.get_default_dtype(), torch.backends.mkldnn.enabled) == (torch.float32, True)


def test_the_band_of_a_sum_grows_with_its_length():
    def sigma(terms):
        x = torch.rand(64, terms, generator=torch.Generator().manual_seed(0))
        return Envelope(truth_of(lambda: x.mean(1)), Arithmetic(), 0).bands(16)["output"].sigma.median()

    assert 6 < sigma(6400) / sigma(64) < 12


def test_every_name_in_the_table_is_an_op():
    missing = {name for name in FAMILIES if not any(hasattr(torch.ops.aten, name + end) for end in ("", "_"))}
    assert missing <= {"cholesky"}  # which torch 2.14 dropped


def test_a_band_does_not_depend_on_those_asked_for_before():
    x = torch.linspace(0, 1, 256).view(16, 16)
    direct, gradual = (Envelope(truth_of(lambda: (x / 3) @ x @ x), Arithmetic(), 0) for _ in range(2))
    gradual.bands(2)
    assert torch.equal(direct.bands(4)["output"].sigma, gradual.bands(4)["output"].sigma)
