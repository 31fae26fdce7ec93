"""One program for every 128 keys, with P in float16; the partial results are merged by their maxima and sums."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def attend(
    q_ptr, k_ptr, v_ptr, acc_ptr, peak_ptr, mass_ptr, m, n, d, scale, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr
):
    head, part = tl.program_id(0), tl.program_id(1)
    row = tl.program_id(2) * M + tl.arange(0, M)
    key = part * N + tl.arange(0, N)
    dim = tl.arange(0, D)[None, :]
    q_live = (row[:, None] < m) & (dim < d)
    k_live = (key[:, None] < n) & (dim < d)
    q = tl.load(q_ptr + (head * m + row[:, None]) * d + dim, mask=q_live, other=0.0)
    k = tl.load(k_ptr + (head * n + key[:, None]) * d + dim, mask=k_live, other=0.0)
    v = tl.load(v_ptr + (head * n + key[:, None]) * d + dim, mask=k_live, other=0.0)
    s = tl.where(key[None, :] < n, tl.dot(q, tl.trans(k), input_precision="ieee") * scale, float("-inf"))
    peak = tl.max(s, 1)
    p = tl.exp(s - peak[:, None])
    slot = (part * tl.num_programs(0) + head) * m + row
    tl.store(acc_ptr + slot[:, None] * d + dim, tl.dot(p.to(tl.float16), v, input_precision="ieee"), mask=q_live)
    tl.store(peak_ptr + slot, peak, mask=row < m)
    tl.store(mass_ptr + slot, tl.sum(p, 1), mask=row < m)


class ModelNew(nn.Module):
    def forward(self, q, k, v):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        (heads, m, d), n = q.shape, k.shape[1]
        parts = triton.cdiv(n, 128)
        acc = q.new_empty(parts, heads, m, d, dtype=torch.float32)
        peak, mass = acc.new_empty(parts, heads, m, 1), acc.new_empty(parts, heads, m, 1)
        attend[(heads, parts, triton.cdiv(m, 16))](
            q, k, v, acc, peak, mass, m, n, d, d**-0.5, M=16, N=128, D=max(16, triton.next_power_of_2(d))
        )
        share = (peak - peak.amax(0)).exp()
        return ((acc * share).sum(0) / (mass * share).sum(0)).to(q.dtype)
