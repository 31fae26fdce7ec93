import traceback

import pytest
import torch
import torch.nn.functional as F

from kernvet.backends import overrides

X = torch.rand(3, 4, generator=torch.Generator().manual_seed(0))
OURS = ("_require_within", "_weights")
CALLS = {
    "index": lambda i: X[i],
    "a later axis": lambda i: X[None][torch.tensor([[True, False, False]]), i],
    "index_put": lambda i: X.index_put((i,), X[0]),
    "embedding": lambda i: F.embedding(i, X),
    "embedding_bag": lambda i: F.embedding_bag(i[None], X),
    "gather": lambda i: X.gather(1, i[None]),
    "scatter": lambda i: X.clone().scatter_(-1, i[None], 2.0),
    "index_add": lambda i: X.index_add(0, i, X[:1]),
    "index_fill": lambda i: X.index_fill(0, i, 2.0),
    "take": lambda i: X.take(4 * i),
    "cross_entropy": lambda i: F.cross_entropy(X[:1], i, ignore_index=-4, reduction="sum"),
    "binary_cross_entropy": lambda i: F.binary_cross_entropy(i / 3, X[0, :1]),
    "multinomial": lambda i: i.float().multinomial(1),
}


def outcome(call, index):
    try:
        return call(torch.tensor([index])).tolist()
    except (IndexError, RuntimeError) as error:
        return "checked" if traceback.extract_tb(error.__traceback__)[-1].name.startswith(OURS) else "raised"


@pytest.mark.parametrize("name", CALLS)
def test_a_check_refuses_just_what_the_cpus_kernel_does(name):
    with overrides.raised_on("cpu"):
        checked = [outcome(CALLS[name], index) for index in range(-5, 6)]
    plain = [outcome(CALLS[name], index) for index in range(-5, 6)]
    assert "raised" in plain
    assert checked == ["checked" if found == "raised" else found for found in plain]
