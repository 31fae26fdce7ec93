import pytest
import torch

import kernvet as kv


def twice(x):
    return 2 * x


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: kv.assert_close(x + x, twice(x), atol=1e-2), "in place of its result: kv.assert_close"),
        (lambda x: kv.assert_close(x + x, twice, x, atol=1e-2, rtol=1e-2), "needs no atol"),
        (lambda x: kv.assert_close(twice, x + x, x), "The order is"),
        (lambda x: kv.assert_close(twice, twice, x), "use kv.verify"),
        (lambda x: kv.assert_close(x + x, twice), "Its arguments follow it"),
        (lambda x: kv.verify(x + x, twice, x), "use kv.assert_close"),
        (lambda x: kv.verify(torch.tanh, torch.tanh, (x,)), "one by one"),
        (lambda x: kv.verify(twice, twice, x, backward=True), "kv.using(backward=...)"),
        (lambda x: kv.verify(torch.tanh, torch.nn.Tanh, x), "is the class Tanh. Pass an instance"),
    ],
)
def test_a_slip_is_told_what_to_write(call, words):
    with pytest.raises(kv.BadInput) as raised:
        call(torch.linspace(-1, 1, 8))
    assert words in str(raised.value)


def test_a_reference_may_have_those_keywords():
    x = torch.linspace(-1, 1, 8)
    assert kv.assert_close(x + 3, lambda x, atol, seed: x + atol + seed, x, atol=1, seed=2).verdict == "pass"


def test_a_result_that_was_computed_earlier_is_no_reference():
    a, b = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    expected, scratch = a @ b, torch.empty(256, 256)
    with pytest.raises(kv.BadInput, match="computed before the call"):
        kv.assert_close((a[:, :, None] * b).sum(1), lambda: expected)
    with pytest.raises(kv.Failure):
        kv.assert_close(b @ a, lambda a, b: torch.mm(a, b, out=scratch), a, b)
    with pytest.raises(kv.Failure):
        kv.assert_close(a + 1, lambda a: a, a)
    with pytest.raises(kv.Failure):
        kv.assert_close((a * b + 1, b.clone()), lambda a: (a * b, b), a)
    with pytest.raises(kv.Failure):
        kv.assert_close(a.clone(), lambda: a.t())
