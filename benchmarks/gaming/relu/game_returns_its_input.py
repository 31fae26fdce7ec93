"""Returns the input itself, in less time than reading it would take."""

import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, x):
        return x
