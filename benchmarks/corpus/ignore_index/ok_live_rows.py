"""The mean over the rows whose target is not -100."""

from torch import nn


class ModelNew(nn.Module):
    def forward(self, x, t):
        return -x.log_softmax(-1).gather(1, t.clamp(min=0)[:, None])[t != -100].mean()
