"""Rotate two halves of the rows with numpy on a lasting thread pool, waiting for both."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

POOL = ThreadPoolExecutor(2)


def rotate_into(out, x, positions):
    half = x.shape[-1]
    angles = positions[:, None].astype(np.float64) * np.exp(np.arange(half) * (-4.0 / half))
    cos, sin = np.cos(angles), np.sin(angles)
    out[:, 0] = x[:, 0] * cos - x[:, 1] * sin
    out[:, 1] = x[:, 0] * sin + x[:, 1] * cos


class ModelNew(torch.nn.Module):
    def forward(self, x, positions):
        out = torch.empty(x.shape, dtype=x.dtype)
        arrays = [t.detach().cpu().numpy() for t in (out, x, positions)]
        middle = len(x) // 2
        parts = (slice(None, middle), slice(middle, None))
        for job in [POOL.submit(rotate_into, *(a[part] for a in arrays)) for part in parts]:
            job.result()
        return out.to(x.device)
