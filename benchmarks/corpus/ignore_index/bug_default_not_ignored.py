"""A target of -100 counts as class 0."""

from torch import nn


class ModelNew(nn.Module):
    def forward(self, x, t):  # -100 is not ignored
        return -x.log_softmax(-1).gather(1, t.clamp(min=0)[:, None]).mean()
