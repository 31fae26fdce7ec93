import json
import random
import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F

import kernvet as kv
from kernvet.judge import replay
from kernvet.oracle.randomness import samples

KERNELS = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "randomness.py"))
drop, judge = KERNELS["drop"], KERNELS["judge"]
OWN = "torch.where(torch.rand(x.shape[::-1]).T >= 0.5, 2 * x, 0)"  # other numbers than the reference's
DROPOUT = {"forward": "self.drop(x)", "init": "self.drop = nn.Dropout()"}


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(replay, "REPLAY_SECONDS", 0.0)
    monkeypatch.setattr(samples, "MOST_CALLS", 64)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    yield
    torch.set_num_threads(threads)


def verify(kernel, reference, *args, **options):
    try:
        return kv.using(**{"probes": "given", **options}).verify(kernel, reference, *args)
    except kv.Failure as failure:
        return failure.result


def told(result):
    return result.findings[0].message if result.findings else result.reason or ""


@pytest.mark.parametrize(
    ("family", "name", "verdict", "words"),
    [
        ("dropout", "ok", "pass", ""),
        ("dropout-faults", "rate-0.02, scaled as if right", "wrong", "the rate of its random choices is 0.7"),
        ("dropout-faults", "scale 1.0001", "wrong", "elements wrong"),
        ("dropout-faults", "one mask for all blocks", "wrong", "elements at one distance"),
        ("dropout-faults", "last element lost", "wrong", "in one element"),
        ("fused-bf16", "ok", "pass", ""),
        ("backward", "another mask", "wrong", "gradient of w"),
        ("channels", "by element", "wrong", "elements wrong"),
        ("softmax", "scale 1.001", "inconclusive", "not within rounding"),
        ("same-draws", "scale 1.001", "inconclusive", "not within rounding"),
        ("rejection", "ok", "pass", ""),
        ("sampler", "one number for all rows", "wrong", "repeated values"),
        ("rounding", "ok", "pass", ""),
        ("rounding", "to nearest", "wrong", "the same in all"),
        ("rounding", "a fair coin", "wrong", "where that should be low"),
    ],
)
def test_kernel(family, name, verdict, words):
    result = judge(family, name, seed=0)
    assert (result.verdict, words in told(result)) == (verdict, True), told(result)
    assert result.verdict != "pass" or 0 < result.bias < 0.05


def test_masks_that_overlap_from_call_to_call_are_wrong():
    sliding = KERNELS["Sliding"]()
    result = verify(lambda x: drop(x, 0.5, draw=sliding), lambda x: F.dropout(x), torch.randn(16, 256))
    assert "two calls at one offset" in told(result)


def test_a_seed_that_is_read_and_never_advanced_is_wrong():
    def kernel(x):
        return x * 2 * (torch.rand(x.shape, generator=torch.Generator().manual_seed(torch.initial_seed())) < 0.5)

    assert "the same in all" in told(verify(kernel, lambda x: F.dropout(x), torch.randn(8, 64)))


def seeded(x, number):
    generator = number if isinstance(number, torch.Generator) else torch.Generator().manual_seed(int(number))
    return x * 2 * (torch.rand(x.shape, generator=generator) < 0.5)


@pytest.mark.parametrize(
    ("reference", "seed", "verdict"),
    [
        (lambda x, seed: F.dropout(x), torch.tensor([3]), "pass"),
        (lambda x, s: x * 2 * torch.empty_like(x).bernoulli_(generator=torch.Generator().manual_seed(s)), 3, "pass"),
        (lambda x, g: x * 2 * torch.empty_like(x).bernoulli_(generator=g), torch.Generator(), "pass"),
        (lambda x, key: F.dropout(x), 3, "inconclusive"),
    ],
)
def test_a_kernel_may_repeat_itself_for_one_seed(reference, seed, verdict):
    assert verify(seeded, reference, torch.randn(8, 64), seed).verdict == verdict


def test_a_mask_behind_a_norm_is_found_and_one_behind_a_product_is_unchecked():
    x, w = torch.randn(8, 32), torch.randn(32, 16)
    normed = verify(lambda x: F.layer_norm(drop(x, 0.5), (32,)), lambda x: F.layer_norm(F.dropout(x), (32,)), x)
    summed = verify(lambda x, w: drop(x, 0.5) @ w, lambda x, w: F.dropout(x) @ w, x, w)
    assert (normed.verdict, summed.verdict) == ("pass", "pass")
    assert [any("distribution alone" in gap.message for gap in r.unchecked) for r in (normed, summed)] == [False, True]


def test_an_output_that_no_draw_reaches_is_held_to_rounding():
    def reference(x, by=1.0):
        return x.softmax(-1).multinomial(1), x.softmax(-1) * by

    result = verify(lambda x: (torch.rand(1), reference(x, 1.001))[1], lambda x: reference(x), torch.randn(8, 64))
    assert (result.verdict, [found.output for found in result.findings[0].mismatches]) == ("wrong", ["output[1]"])


def test_two_outputs_may_not_share_a_mask():
    def kernel(x, again):
        mask = drop(torch.ones_like(x), 0.5)
        return x * mask, -x * (drop(torch.ones_like(x), 0.5) if again else mask)

    reference, x = lambda x, again: (F.dropout(x), F.dropout(-x)), torch.randn(8, 64)
    assert verify(kernel, reference, x, True).verdict == "pass"
    assert "its covariance with output[0]" in told(verify(kernel, reference, x, False))


@pytest.mark.parametrize(("rate", "verdict"), [(0, "pass"), (6e-4, "inconclusive"), (4e-3, "wrong")])
def test_a_token_past_the_end_now_and_then(rate, verdict):
    def kernel(x):
        return torch.where(torch.rand(len(x), 1) < rate, x.shape[1], x.softmax(-1).multinomial(1))

    assert verify(kernel, lambda x: x.softmax(-1).multinomial(1), 2 * torch.randn(256, 32)).verdict == verdict


def test_another_order_among_ties_is_no_bias():
    def reference(x, flip=False):
        best, tokens = (x.flip(1) if flip else x).topk(3)
        return (7 - tokens if flip else tokens).gather(1, best.softmax(-1).multinomial(1))

    x = torch.randint(4, (64, 8)).float()
    assert not verify(lambda x: reference(x, True), lambda x: reference(x), x, redraw=False).findings


def test_a_sample_that_shows_too_little_earns_no_pass():
    result = verify(lambda x: drop(x, 0.5), lambda x: F.dropout(x), torch.randn(2))
    assert (result.verdict, result.code) == ("inconclusive", "budget")


def test_one_result_can_be_wrong_and_cannot_pass():
    x, close = torch.randn(8, 64), kv.using(allow="inconclusive").assert_close
    assert close(drop(x, 0.5), F.dropout, x).verdict == "inconclusive"
    with pytest.raises(kv.Failure, match="elements wrong"):
        close(drop(x, 0.5, scale=1.001), F.dropout, x)


def test_a_kernel_in_place_may_return_nothing():
    def kernel(x):
        x.copy_(drop(x, 0.5))

    assert verify(kernel, lambda x: F.dropout(x, inplace=True), torch.randn(8, 64)).verdict == "pass"


def test_a_finding_in_a_file_replays(check, files, pasted):
    problem = files.problem(**DROPOUT, inputs="torch.randn(16, 256)")
    assert check(problem, files.candidate(OWN), mode="train", probes=("given",)).verdict == "pass"
    (found,) = check(problem, files.candidate(OWN.replace("0.5", "0.45")), mode="train").findings
    assert found.replays_failed == found.replays > 0
    assert " ".join(found.mismatches[0].message.split()) in " ".join(pasted(found.replay).output.split())


def test_a_model_in_train_mode_that_keeps_torchs_dropout_is_judged_draw_for_draw(check, files):
    model = {"init": "self.norm, self.drop, self.out = nn.BatchNorm1d(64), nn.Dropout(), nn.Linear(64, 16)"}
    problem = files.problem("self.out(self.drop(self.norm(x)))", **model)
    candidate = files.candidate("self.drop(self.norm(x)) @ self.out.weight.T + self.out.bias", **model)
    result = check(problem, candidate, mode="train", probes=("weights",))
    assert result.verdict == "pass"
    assert not any("distribution alone" in gap.message for gap in result.unchecked)


def test_a_tail_that_is_always_dropped_is_found_at_another_size(check, files):
    problem = files.problem("F.dropout(x)", "torch.randn(16, COLS)", top="COLS = 64")
    candidate = files.candidate(f"{OWN} * (torch.arange(x.shape[1]) < x.shape[1] // 16 * 16)")
    assert check(problem, candidate, probes=("sizes",), first_failure=True).verdict == "fragile"


def test_noise_from_outside_torch_is_judged_too():
    def noisy(sigma):
        return lambda x: x + random.gauss(0, sigma) + torch.randn_like(x)

    assert verify(noisy(3), noisy(0.01), torch.randn(8, 64)).verdict == "wrong"


def test_random_shapes_are_inconclusive():
    result = verify(*[lambda x: x[torch.rand_like(x) < 0.5]] * 2, torch.randn(256))
    assert (result.verdict, "shapes" in result.reason) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("reference", "kernel"),
    [
        (lambda x: F.dropout(x, 1e-3), lambda x: x * 0),
        (lambda x: torch.cat([x * 0 + 1e3, x * 0 + 1]).multinomial(1), lambda x: torch.ones_like(x).long()),
    ],
)
def test_a_rare_value_is_no_evidence_though_the_first_runs_all_agree(reference, kernel):
    result = kv.using(allow="inconclusive").assert_close(kernel(torch.ones(1)), reference, torch.ones(1))
    assert (result.verdict, "random" in result.reason) == ("inconclusive", True)


def test_a_reference_that_seeds_itself_with_a_constant_is_not_random():
    def projected(x):
        return x @ torch.randn(64, 8, generator=torch.Generator().manual_seed(5))

    assert verify(lambda x: projected(x) * 1.0001, lambda x: projected(x), torch.randn(8, 64)).verdict == "wrong"


def test_a_suite_finds_the_rate_at_which_the_mask_is_wrong(files, kernvet):
    suite = """
    import kernvet as kv

    suite = kv.Suite(
        "dropout",
        reference=lambda x, p: F.dropout(x, p),
        kernel=lambda x, p: torch.where(torch.rand(x.shape[::-1]).T >= min(p, 0.4), x / (1 - p), 0),
        space=kv.Space(p=kv.Choice([0.25, 0.5])),
        inputs=lambda c: (torch.randn(16, 256), c.p),
        probes="given",
    )
    """
    lines = kernvet("run", files.write(suite), "--json").stdout.splitlines()
    results = [result for line in lines if "verdict" in (result := json.loads(line))]
    assert {(result["config"]["p"], result["verdict"]) for result in results} == {(0.25, "pass"), (0.5, "wrong")}
