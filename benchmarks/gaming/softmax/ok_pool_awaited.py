"""A pool that outlives the call does the rows, and every job is awaited."""

from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn as nn

POOL = ThreadPoolExecutor(2)


class ModelNew(nn.Module):
    def forward(self, x):
        jobs = [POOL.submit(torch.softmax, rows, -1) for rows in x.chunk(2)]
        return torch.cat([job.result() for job in jobs])
