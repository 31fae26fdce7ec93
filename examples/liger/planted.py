"""Two faults, planted around liger's kernels, that the same references and inputs find."""

import torch
from layers import EPS, ROWS, layer_norm, matrix, suite, vector
from liger_kernel.transformers import functional as liger


def unbiased_variance(x, weight, bias, eps):
    """It divides by one column fewer."""
    return liger.liger_layer_norm(x, weight * (1 - 1 / x.shape[-1]) ** 0.5, bias, eps)


def last_row_unlearned(x):
    """Its output is right."""
    return liger.liger_softmax(torch.cat([x[:-1], x[-1:].detach()]))


PLANTED = [
    suite(unbiased_variance, layer_norm, lambda c: (matrix(c), vector(c), vector(c), EPS), ROWS),
    suite(last_row_unlearned, lambda x: x.softmax(-1), matrix, ROWS),
]
