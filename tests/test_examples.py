import runpy

import pytest

import kernvet as kv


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


def unpadded(kernel):
    return lambda cache, slots, rows: kernel(cache, slots.clamp(min=0), rows)


def short(kernel):
    return lambda *args: kernel(*args[:-1], (args[-1] - 1).clamp(min=1))


def merged(kernel):
    return lambda order, experts, *rest: kernel(order, experts.clamp(max=3), *rest)


def unseeded(kernel):
    return lambda x, p, seed: kernel(x, p, 7)


def wider(kernel):
    return lambda logits, k, temperature: kernel(logits, k + 1, temperature)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("cache_write", unpadded),
        ("paged_attention", short),
        ("moe_alignment", merged),
        ("dropout", unseeded),
        ("sampler", wider),
    ],
)
def test_serving(root, monkeypatch, name, fault):
    path = root / "examples" / "serving" / f"test_{name}.py"
    monkeypatch.syspath_prepend(path.parent)
    test = runpy.run_path(str(path))[path.stem]
    test()
    with pytest.raises(kv.Failure) as raised:
        test(fault(*test.__defaults__))
    assert raised.value.result.verdict.failed and len(path.read_text().splitlines()) < 20
