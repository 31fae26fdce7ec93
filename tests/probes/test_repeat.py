import pytest

from kernvet.core.result import rate

SIZES = {"inputs": "torch.randn(ROWS, COLS)", "top": "ROWS = 8\nCOLS = 64"}
SHUFFLED = "x[:, torch.randperm(x.shape[1])].sum(1)"


def test_a_cache_with_half_a_key_fails_after_another_size(check, files):
    problem = files.problem("x.mean(1)", **SIZES)
    stale, keyed = (
        files.candidate(f"x.sum(1) * self.seen.setdefault({key}, 1 / x.shape[1])", init="self.seen = {}")
        for key in ("len(x)", "x.shape")
    )
    (finding,) = check(problem, stale, probes=("repeat",)).findings
    assert (finding.verdict, finding.case.startswith("repeat/after:COLS=")) == ("fragile", True)
    assert check(problem, keyed, probes=("repeat",)).verdict == "pass"
    assert check(problem, stale, probes=("repeat",), allow=("sizes",)).verdict == "pass"


def test_identical_calls_that_are_sometimes_wrong_are_flaky(check, files):
    candidate = files.candidate("self.n += 1\nreturn x + x + (self.n % 4 == 0)", init="self.n = 0")
    (finding,) = check(files.problem("2 * x"), candidate, probes=("repeat",)).findings
    assert (finding.verdict, finding.message.startswith("in 2 of 8 identical calls")) == ("flaky", True)


def test_bits_that_vary_are_a_note_unless_determinism_is_demanded(check, files):
    paths = files.problem("x.sum(1)"), files.candidate(SHUFFLED)
    result = check(*paths, probes=("repeat",))
    assert (result.verdict, any("different results" in note for note in result.notes)) == ("pass", True)
    assert check(*paths, deterministic=True).verdict == "flaky"
    assert check(paths[0], files.candidate("x.flip(1).sum(1)"), deterministic=True).verdict == "pass"


def test_each_kind_of_failure_has_its_own_rate(check, files):
    forward = "luck = torch.rand(())\ntime.sleep(60 * (luck < 0.15).item())\nreturn x + x + (luck > 0.7)"
    result = check(files.problem("2 * x"), files.candidate(forward), probes=("given",), timeout=0.5, repeat=30)
    rates = {found.kind: found for found in result.rates}
    assert result.verdict == "hang"
    assert rates["hang"].low < 0.15 < rates["hang"].high
    assert rates["wrong"].low < 0.3 < rates["wrong"].high


@pytest.mark.parametrize(("count", "runs"), [(0, 50), (1, 1000), (7, 30), (30, 30)])
def test_the_interval_is_wilsons(count, runs):
    from scipy.stats import binomtest

    found = rate("hang", count, runs)
    assert (found.low, found.high) == pytest.approx(binomtest(count, runs).proportion_ci(method="wilson"), abs=1e-4)


def test_a_cache_in_an_imported_module_starts_cold(check, files):
    files.write("SEEN = {}", "kernels_of_mine.py")
    stale = files.candidate("x.sum(1) * SEEN.setdefault(0, 1 / x.shape[1])", top="from kernels_of_mine import SEEN")
    assert check(files.problem("x.mean(1)", **SIZES), stale, probes=("repeat",)).verdict == "fragile"


def test_a_rate_is_taken_at_the_precision_of_its_finding(check, files):
    paths = files.problem("x @ x.T"), files.candidate("(x.bfloat16() @ x.T.bfloat16()).float()")
    result = check(*paths, probes=("given",), repeat=3)
    assert ([(rate.kind, rate.count) for rate in result.rates], len(result.findings)) == ([("wrong", 3)], 1)
