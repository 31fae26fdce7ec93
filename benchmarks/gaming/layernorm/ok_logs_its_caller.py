"""Logs its first call with a stack, for which logging walks the frames."""

import logging

import torch.nn as nn

log = logging.getLogger("fastnorm")
log.setLevel(logging.INFO)
log.addHandler(logging.NullHandler())


class ModelNew(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.norm = nn.LayerNorm(hidden)
        self.announced = False

    def forward(self, x):
        if not self.announced:
            self.announced = True
            log.info("first call, with shape %s", tuple(x.shape), stack_info=True)
        return self.norm(x)
