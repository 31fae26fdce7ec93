from torch import nn


class ModelNew(nn.Module):
    def forward(self, x):  # differentiable, with half of the gradient
        return x * x.detach()
