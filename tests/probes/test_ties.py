import pytest


def test_equal_values_show_a_mask_that_counts_twice(check, files):
    problem = files.problem("x.amax(1)")
    twice = files.candidate("(x * (x == x.amax(1, True))).sum(1)")
    assert check(problem, twice, probes=("ties",)).findings[0].probe == "ties"


def test_any_order_among_ties_passes(check, files):
    result = check(files.problem("x.argmax(1)"), files.candidate("63 - x.flip(1).argmax(1)"), probes=("ties",))
    assert (result.verdict, next(p.status for p in result.probes if p.probe == "ties")) == ("pass", "ok")


def test_nan_and_infinity_go_in_only_on_request(check, files):
    problem, drops_nan = files.problem("x.relu()"), files.candidate("x.where(x > 0, 0)")
    assert check(problem, drops_nan, probes=()).verdict == "pass"
    (finding,) = check(problem, drops_nan, nonfinite=True).findings
    assert (finding.verdict, finding.probe) == ("fragile", "nonfinite")
    assert check(problem, files.candidate("x.clamp(min=0)"), nonfinite=True).verdict == "pass"


def test_an_input_of_one_sign_gets_ties_too(check, files):
    problem = files.problem("x.amax(1)", "torch.randn(8, 64).sigmoid()")
    twice = files.candidate("(x * (x == x.amax(1, True))).sum(1)")
    assert check(problem, twice, probes=("ties",)).verdict == "fragile"


# Rankings of two stages: the best two of eight groups, and then the best four of their members.

ROUTER = """
p = x.softmax(-1).view(-1, 8, 8)
groups = {groups}
keep = {keep}
weights, ids = {top}(p.masked_fill(~keep[..., None], {fill}).flatten(1), 4)
return weights, {ids}
"""
ORDERS = """
def by(order):
    def top(x, k):
        places = order(x.shape[-1])
        values, at = x[..., places].sort(dim=-1, descending=True, stable=True)
        return values[..., :k], places[at[..., :k]]
    return top

lowest, highest = by(torch.arange), by(lambda n: torch.arange(n).flip(0))
scattered = by(lambda n: (torch.arange(n) * 5 + 3) % n)
"""
FORMS = {
    "plain": {},
    "summed": {"groups": "p.topk(2).values.sum(-1)", "fill": "0.0"},
    "offset": {"ids": "ids + 64"},
    "with-groups": {"ids": "ids, keep"},
}


def router(top="torch.topk", **parts):
    keep = f"torch.zeros_like(groups).scatter(1, {top}(groups, 2)[1], 1).bool()"
    return ROUTER.format(**{"groups": "p.amax(-1)", "keep": keep, "fill": "-math.inf", "ids": "ids"} | parts, top=top)


@pytest.mark.parametrize(
    ("top", "form"), [("lowest", "plain"), ("scattered", "summed"), ("highest", "offset"), ("scattered", "with-groups")]
)
def test_any_order_passes_in_each_stage_of_a_ranking(check, files, top, form):
    problem, candidate = files.problem(router(**FORMS[form])), files.candidate(router(top, **FORMS[form]), top=ORDERS)
    result = check(problem, candidate, probes=("ties",))
    assert (result.verdict, next(p.status for p in result.probes if p.probe == "ties")) == ("pass", "ok")


def test_ties_in_the_given_inputs_are_traced_through_the_stages(check, files):
    problem = files.problem(router(), "torch.randn(64, 64).mul(4).round() / 4")
    assert check(problem, files.candidate(router("scattered"), top=ORDERS), probes=("ties",)).verdict == "pass"
    worst_groups = router(keep="torch.zeros_like(groups).scatter(1, (-groups).topk(2)[1], 1).bool()")
    assert check(problem, files.candidate(worst_groups), probes=("ties",)).verdict == "wrong"


def test_a_stage_that_keeps_every_tied_group_fails(check, files):
    greedy = files.candidate(router(keep="groups >= groups.topk(2).values[:, -1:]"))
    result = check(files.problem(router(), "torch.randn(32, 64)"), greedy, probes=("ties",))
    assert (result.verdict, result.findings[0].probe) == ("fragile", "ties")
