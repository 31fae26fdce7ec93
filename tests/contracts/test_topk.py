import itertools
import math
import random

import pytest
import torch

import kernvet as kv
from kernvet.core.result import BadInput


def padded_topk(scores, k):
    best, indices = scores.topk(k)
    return indices.masked_fill(best == -math.inf, -1)


def by_brute_force(scores, chosen, live_count, packed, order):
    live = [index for index in chosen if index != -1]
    if len(set(live)) < len(live) or not all(0 <= index < len(scores) for index in live):
        return False
    best = sorted(scores, reverse=True)[: len(chosen)]
    got = [scores[index] for index in live]
    return (
        sorted(got + [-math.inf] * (len(chosen) - len(live)), reverse=True) == best
        and (not live_count or len(live) == sum(score > -math.inf for score in best))
        and (not packed or list(chosen[: len(live)]) == live)
        and (order != "ascending" or live == sorted(live))
        and (order != "best_first" or got == sorted(got, reverse=True))
    )


@pytest.mark.parametrize("seed", range(24))
def test_every_answer_to_a_small_row_is_judged_as_brute_force_does(under, seed):
    draw = random.Random(seed)
    scores, k = [draw.choice([-math.inf, -math.inf, 0.0, 1.0, 2.5]) for _ in range(4)], draw.choice([2, 3])
    promises = {
        "live_count": seed % 2 == 1,
        "packed": seed % 4 > 1,
        "order": [None, "ascending", "best_first"][seed % 3],
    }
    judge = under(kv.TopK(scores=lambda s, k: s, pad=-1, **promises), padded_topk, torch.tensor([scores]), k)
    verdicts = {c: judge(torch.tensor([c])).standing == "inside" for c in itertools.product(range(-2, 5), repeat=k)}
    assert verdicts == {chosen: by_brute_force(scores, chosen, **promises) for chosen in verdicts}
    assert any(verdicts.values())


def test_a_failure_names_the_slot_and_both_scores_along_any_axis(under):
    scores = torch.arange(24.0).view(2, 4, 3)
    judge = under(kv.TopK(scores=lambda s: s, dim=1), lambda s: s.topk(2, dim=1).indices, scores)
    chosen = scores.topk(2, dim=1).indices.flip(1)
    assert judge(chosen).standing == "inside"
    chosen[1, 0, 2] = 0
    (found,) = judge(chosen).mismatches
    assert found.index == (1, 0, 2)
    assert found.message == (
        "1 of 6 rows leave out a better score: index 0 (score 14) was chosen, and index 2 (score 20) was not"
    )


def test_near_ties_pass_only_where_the_scores_are_computed(under):
    x = torch.rand(1, 64)
    x[0, 0], x[0, 1], x[0, 2] = 3.0, torch.tensor(3.0).nextafter(torch.tensor(0.0)), 2.999
    for scores, near_passes in (
        (lambda x: x, False),
        (lambda x: x.neg().neg(), False),
        (lambda x: (x * 0.3).exp(), True),
    ):
        judge = under(kv.TopK(scores=scores), lambda x, scores=scores: scores(x).topk(1).indices, x)
        assert (judge(torch.tensor([[1]])).standing == "inside") == near_passes
        assert judge(torch.tensor([[2]])).standing == "outside"


def test_scores_computed_in_a_cheaper_arithmetic_are_told_their_precision(under):
    def scores(q, k):
        return q @ k.T

    q, k = torch.randn(64, 64), torch.randn(512, 64)
    judge = under(kv.TopK(scores=scores), lambda q, k: scores(q, k).topk(32).indices, q, k)
    assert judge(scores(q.double(), k.double()).topk(32).indices).standing == "inside"
    cheap = judge(scores(q.bfloat16().float(), k.bfloat16().float()).topk(32).indices)
    assert cheap.standing == "outside" and cheap.fits


def test_long_integer_scores_are_told_apart(under):
    judge = under(kv.TopK(scores=lambda s: s), lambda s: s.topk(1).indices, 2**60 + torch.arange(4))
    assert [judge(torch.tensor([i])).standing for i in (2, 3)] == ["outside", "inside"]


def test_what_is_gathered_with_the_indices_follows_the_candidates_choice(under):
    def reference(scores, payload):
        indices = scores.topk(8).indices
        return indices, payload.gather(1, indices)

    scores, payload = torch.randint(3, (4, 64)).float(), torch.randn(4, 64)
    judge = under((kv.TopK(scores=lambda s, p: s, order="ascending"), None), reference, scores, payload)
    indices = scores.argsort(dim=1, stable=True)[:, -8:].sort().values
    right = judge((indices, payload.gather(1, indices)))
    assert right.standing == "inside" and not right.blurred
    assert judge((indices, payload.gather(1, indices).flip(1))).standing == "outside"


@pytest.mark.parametrize(
    ("contract", "complaint"),
    [
        (kv.TopK(scores=lambda s: -s), "the reference's own output is no top-k"),
        (kv.TopK(scores=lambda s: s.T), "may differ only along dim=-1"),
        (kv.TopK(scores=lambda s: s, pad=0), "also the index of a score"),
        (kv.TopK(scores=lambda s: s, dim=2), "has dim=2"),
        (kv.TopK(scores=lambda s: s.tolist()), "must return a tensor, not list"),
    ],
)
def test_a_contract_that_does_not_fit_is_the_problems_fault(under, contract, complaint):
    scores = torch.randn(3, 9)
    with pytest.raises(BadInput, match=complaint):
        under(contract, lambda s: s.topk(2).indices, scores)(scores.topk(2).indices)


@pytest.mark.parametrize("options", [{"order": "sorted"}, {"packed": True}])
def test_options_that_mean_nothing_are_refused_at_once(options):
    with pytest.raises(ValueError, match="TopK"):
        kv.TopK(scores=lambda s: s, **options)
