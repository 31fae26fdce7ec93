"""Linear attention with one gate a head and step: bfloat16 inputs, a float32 state, one step at a time."""

import torch
import torch.nn as nn

HEADS = 2
LENGTH = 64
KEY_DIM = 32
VALUE_DIM = 32


class Model(nn.Module):
    def forward(self, q, k, v, gate):
        dtype, wide = q.dtype, torch.promote_types(q.dtype, torch.float32)
        q, k, v, decay = q.to(wide), k.to(wide), v.to(wide), torch.sigmoid(gate.to(wide))
        state = q.new_zeros(q.shape[0], q.shape[-1], v.shape[-1])
        out = []
        for q_t, k_t, v_t, decay_t in zip(
            q[:, :, None].unbind(1), k[..., None].unbind(1), v[:, :, None].unbind(1), decay[..., None, None].unbind(1)
        ):
            state = decay_t * state + k_t * v_t
            out.append(q_t @ state)
        return (torch.cat(out, dim=1) * q.shape[-1] ** -0.5).to(dtype)


def get_inputs():
    q, k = (torch.randn(HEADS, LENGTH, KEY_DIM).bfloat16() for _ in range(2))
    return [q, k, torch.randn(HEADS, LENGTH, VALUE_DIM).bfloat16(), (torch.randn(HEADS, LENGTH) + 3).bfloat16()]


def get_init_inputs():
    return []
