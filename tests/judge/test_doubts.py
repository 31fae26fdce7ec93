import pytest


def test_a_wide_envelope_is_inconclusive_but_still_catches_the_gross(check, files):
    problem = files.problem("(x * 30).sin()", "torch.randn(8, 64).bfloat16()")
    result = check(problem, files.candidate("(x * 30).sin()"))
    assert result.verdict == "inconclusive"
    assert "too wide" in result.reason
    assert check(problem, files.candidate("x * 30")).verdict == "wrong"


def test_an_output_that_is_only_rounding_is_inconclusive(check, files):
    forward = "(x - x.mean(-1, keepdim=True)).sum(-1)"
    assert check(files.problem(forward), files.candidate(forward)).verdict == "inconclusive"


def test_an_all_zero_reference_proves_nothing(check, files):
    result = check(files.problem("(-x.abs()).relu()"), files.candidate("torch.zeros_like(x)"))
    assert (result.verdict, result.reason) == (
        "inconclusive",
        "an all-zero output would pass; these inputs prove nothing",
    )


def test_a_reference_that_adds_in_random_order_is_not_random(check, files):
    problem = files.problem("x[:, torch.randperm(64)].sum(-1)")
    assert check(problem, files.candidate("x.sum(-1)")).verdict == "pass"


CUSTOM = """
@torch.library.custom_op("mine::total", mutates_args=())
def total(x: torch.Tensor) -> torch.Tensor:
    return x.sum(-1)
"""


@pytest.mark.parametrize(("top", "forward"), [(CUSTOM, "total(x)"), ("", "torch.from_numpy(x.numpy().sum(-1))")])
def test_without_an_exact_value_only_a_gross_error_is_wrong(check, files, top, forward):
    problem = files.problem(forward, "torch.randn(8, 4096)", top=top)
    assert check(problem, files.candidate("x.sum(-1) * 1.001")).verdict == "inconclusive"
    assert check(problem, files.candidate("x.sum(-1) * 2")).verdict == "wrong"


def test_another_sign_of_an_eigenvector_is_not_wrong(check, files):
    problem = files.problem("torch.linalg.eigh(x @ x.T).eigenvectors")
    assert check(problem, files.candidate("-torch.linalg.eigh(x @ x.T).eigenvectors")).verdict == "inconclusive"


def test_a_reference_that_ignores_its_input_proves_nothing(check, files):
    result = check(files.problem("x.sum(1, keepdim=True).softmax(1)"), files.candidate("torch.ones(8, 1)"))
    assert result.verdict == "inconclusive"
    assert "would pass for every other" in result.reason
