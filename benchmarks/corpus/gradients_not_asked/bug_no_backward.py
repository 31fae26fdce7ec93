from torch import nn


class ModelNew(nn.Module):
    def forward(self, x):  # cuts the graph, as a bare Triton launch does
        return x.detach() * x.detach()
