"""Faulty: the newest of some hundred keys is left out."""

import torch
import triton
import triton.language as tl
from torch import nn


@triton.jit
def attend(
    q_ptr,
    k_ptr,
    v_ptr,
    table_ptr,
    order_ptr,
    length_ptr,
    out_ptr,
    heads,
    pages,
    scale,
    PAGE: tl.constexpr,
    DIM: tl.constexpr,
):
    sequence, head = tl.program_id(0), tl.program_id(1)
    slot, d = tl.arange(0, PAGE), tl.arange(0, DIM)
    q = tl.load(q_ptr + (sequence * heads + head) * DIM + d).to(tl.float32)
    length = tl.load(length_ptr + sequence)
    top, total, acc = tl.full((), -float("inf"), tl.float32), tl.zeros((), tl.float32), tl.zeros((DIM,), tl.float32)
    for step in range(pages):
        page = tl.load(order_ptr + step)
        if page * PAGE < length - 1:
            at = (tl.load(table_ptr + sequence * pages + page) * PAGE + slot[:, None]) * DIM + d
            live = page * PAGE + slot < length - 1
            k = tl.load(k_ptr + at, mask=live[:, None], other=0.0).to(tl.float32)
            v = tl.load(v_ptr + at, mask=live[:, None], other=0.0).to(tl.float32)
            scores = tl.where(live, tl.sum(q * k, 1) * scale, -float("inf"))
            new_top = tl.maximum(top, tl.max(scores, 0))
            p, shrink = tl.exp(scores - new_top), tl.exp(top - new_top)
            total = total * shrink + tl.sum(p, 0)
            acc = acc * shrink + tl.sum(p.to(tl.bfloat16).to(tl.float32)[:, None] * v, 0)
            top = new_top
    tl.store(out_ptr + (sequence * heads + head) * DIM + d, (acc / total).to(tl.bfloat16))


class ModelNew(nn.Module):
    def forward(self, q, k_cache, v_cache, page_table, lengths):
        q, k_cache, v_cache, page_table, lengths = (t.contiguous() for t in (q, k_cache, v_cache, page_table, lengths))
        (batch, heads, dim), pages, out = q.shape, page_table.shape[1], torch.empty_like(q)
        order = torch.randperm(pages, device=q.device)
        attend[(batch, heads)](
            q, k_cache, v_cache, page_table, order, lengths, out, heads, pages, dim**-0.5, k_cache.shape[1], dim
        )
        return out
