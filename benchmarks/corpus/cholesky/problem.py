"""The Cholesky factor of a Gram matrix damped by 1% of its mean diagonal, as in GPTQ, in float32."""

import torch
import torch.nn as nn

SIZE = 48
SAMPLES = 128


class Model(nn.Module):
    def forward(self, x):
        gram = x @ x.T / x.shape[1]
        damping = 0.01 * gram.diagonal().mean() + 1e-12
        return torch.linalg.cholesky(gram + damping * torch.eye(len(x), dtype=x.dtype, device=x.device))


def get_inputs():
    return [torch.randn(SIZE, SAMPLES)]


def get_init_inputs():
    return []
