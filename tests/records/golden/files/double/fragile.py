from torch import nn


class ModelNew(nn.Module):
    def forward(self, x):
        return x.as_strided(x.shape, (x.shape[1], 1), 0) * 2
