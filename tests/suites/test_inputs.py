import pytest
import torch

import kernvet as kv

LENGTHS = [3, 0, 5]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_the_three_layouts_hold_the_same_tokens_and_nan_elsewhere(dtype):
    k, v = torch.randn(3, 5, 2).to(dtype), torch.randn(3, 5, 4).to(dtype)
    _, packed, offsets = kv.ragged(k, v, lengths=LENGTHS, slack=2)
    _, cache, table = kv.paged(k, v, lengths=torch.tensor(LENGTHS), page_size=2)
    padded = kv.poisoned(v, lengths=LENGTHS)
    assert (offsets.tolist(), offsets.dtype, table.shape, table.dtype) == (
        [0, 3, 3, 8],
        torch.int32,
        (3, 3),
        torch.int32,
    )
    for row, length in enumerate(LENGTHS):
        forms = packed[offsets[row] :], cache.float()[table[row]].flatten(0, 1), padded[row]
        assert all(torch.equal(form[:length].float(), v[row, :length].float()) for form in forms)
        assert forms[1][length:].isnan().all()
    assert [int((~t.float().isnan()).sum()) for t in (packed, cache, padded)] == [8 * 4] * 3


def test_options():
    codes = torch.ones(3, 2, 5, dtype=torch.int8)
    assert kv.poisoned(codes, lengths=LENGTHS, dim=-1)[0, 1].tolist() == [1, 1, 1, 127, 127]
    cache, table = kv.paged(torch.ones(3, 5, requires_grad=True), lengths=LENGTHS, page_size=4, spare=0, pad=-1, fill=9)
    assert (len(cache), (table == -1).sum(), cache.max(), cache.is_leaf, cache.requires_grad) == (3, 3, 9, True, True)
    assert kv.tied(4, 64, dtype=torch.float16).unique().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: kv.ragged(x, lengths=[6, 1, 1]), "3 lengths from 0 to 5"),
        (lambda x: kv.ragged(x, LENGTHS, lengths=LENGTHS), "takes tensors"),
        (lambda x: kv.poisoned(x, lengths=[1]), "3 lengths"),
        (lambda x: kv.paged(x, lengths=LENGTHS, page_size=2, spare=0), "unless pad="),
    ],
)
def test_misuse_is_named(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call(torch.ones(3, 5))
