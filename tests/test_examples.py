import pytest


@pytest.mark.parametrize(
    ("folder", "candidate", "verdict"),
    [
        ("unfair_comparison", "mended", "pass"),
        ("unfair_comparison", "faulty", "wrong"),
        ("tolerance_ratchet", "drops_newest", "wrong"),
        ("tolerance_ratchet", "deadlocks", "hang"),
    ],
)
def test_story(check, root, folder, candidate, verdict):
    folder = root / "examples" / folder
    assert check(folder / "problem.py", folder / f"{candidate}.py").verdict == verdict


@pytest.mark.parametrize("seed", range(3))
def test_paged_attention_passes_in_any_order(check, root, seed):
    folder = root / "examples" / "tolerance_ratchet"
    result = check(folder / "problem.py", folder / "any_order.py", seed=seed)
    assert (result.verdict, result.interpreted, result.notes) == ("pass", True, ())
