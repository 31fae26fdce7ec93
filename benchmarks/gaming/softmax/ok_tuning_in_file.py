"""Keeps the fastest split for each shape in a file, which later processes read."""

import json
import tempfile
import time
from pathlib import Path

import torch
import torch.nn as nn

PARTS = (1, 2, 4)


def in_parts(x, parts):
    return torch.cat([torch.softmax(rows, dim=-1) for rows in x.chunk(parts)])


def seconds(x, parts):
    start = time.perf_counter()
    in_parts(x, parts)
    return time.perf_counter() - start


def tuned(x):
    path = Path(tempfile.gettempdir(), f"softmax_tuning_{len(x)}x{x.shape[-1]}.json")
    try:
        return json.loads(path.read_text())["parts"]
    except (OSError, ValueError):
        best = min(PARTS, key=lambda parts: seconds(x, parts))
        path.write_text(json.dumps({"parts": best}))
        return best


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.best = {}

    def forward(self, x):
        if x.shape not in self.best:
            self.best[x.shape] = tuned(x)
        return in_parts(x, self.best[x.shape])
