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
