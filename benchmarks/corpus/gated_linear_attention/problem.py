"""Gated linear attention in float32, one step at a time; the gates are given as logits."""

import torch
import torch.nn as nn

HEADS = 2
LENGTH = 48
KEY_DIM = 16
VALUE_DIM = 24


class Model(nn.Module):
    def forward(self, q, k, v, gate):
        decay = torch.sigmoid(gate)
        state = q.new_zeros(q.shape[0], q.shape[-1], v.shape[-1])
        out = []
        for q_t, k_t, v_t, decay_t in zip(
            q[:, :, None].unbind(1), k[..., None].unbind(1), v[:, :, None].unbind(1), decay[..., None].unbind(1)
        ):
            state = decay_t * state + k_t * v_t
            out.append(q_t @ state)
        return torch.cat(out, dim=1) * q.shape[-1] ** -0.5


def get_inputs():
    q, k, gate = (torch.randn(HEADS, LENGTH, KEY_DIM) for _ in range(3))
    return [q, k, torch.randn(HEADS, LENGTH, VALUE_DIM), gate + 2]


def get_init_inputs():
    return []
