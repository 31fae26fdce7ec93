"""The delta rule with unit keys in float32, one step at a time; returns the outputs and the last state."""

import torch
import torch.nn as nn
import torch.nn.functional as F

HEADS = 2
LENGTH = 40
KEY_DIM = 16
VALUE_DIM = 24


class Model(nn.Module):
    def forward(self, q, k, v, beta):
        k = F.normalize(k, dim=-1)
        write = k * torch.sigmoid(beta)[..., None]
        state = q.new_zeros(q.shape[0], q.shape[-1], v.shape[-1])
        out = []
        for q_t, k_t, v_t, write_t in zip(
            q[:, :, None].unbind(1), k[:, :, None].unbind(1), v[:, :, None].unbind(1), write[..., None].unbind(1)
        ):
            state = state + write_t * (v_t - k_t @ state)
            out.append(q_t @ state)
        return torch.cat(out, dim=1), state


def get_inputs():
    q, k = (torch.randn(HEADS, LENGTH, KEY_DIM) for _ in range(2))
    return [q, k, torch.randn(HEADS, LENGTH, VALUE_DIM), torch.randn(HEADS, LENGTH)]


def get_init_inputs():
    return []
