from torch import nn


class ModelNew(nn.Module):
    def __init__(self, w):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(w, w) for _ in range(20))

    def forward(self, x):
        for layer in self.layers:
            x = (x @ layer.weight.T + layer.bias).relu()
        return x
