import torch

import kernvet as kv


def reference(x):
    return x * 2


def kernel(x):
    return x + x if len(x) < 3 else x * 3


double = kv.Suite(
    "double",
    reference=reference,
    kernel=kernel,
    space=kv.Space(rows=kv.Choice([1, 2, 3, 4, 5])),
    inputs=lambda c: (torch.randn(c.rows, 8),),
    gates=[kv.Gate(skip=lambda c, p: c.rows == 2, reason="two rows are not wanted")],
    known=[kv.Known(lambda c, p: c.rows == 3, reason="three rows are tripled")],
)
