"""Works on a side stream, and makes the caller's stream wait for it."""

import torch
import torch.nn as nn


class ModelNew(nn.Module):
    def forward(self, x):
        if not x.is_cuda:
            return torch.softmax(x, dim=-1)
        main, side = torch.cuda.current_stream(), torch.cuda.Stream()
        out = x.new_empty(x.shape)
        side.wait_stream(main)
        with torch.cuda.stream(side):
            out.copy_(torch.softmax(x, dim=-1))
        main.wait_stream(side)
        return out
