"""Three kernels of a serving engine. Each trusts that the last axis of its tensors is contiguous."""

import torch
import triton
import triton.language as tl


@triton.jit
def _write(cache, slots, rows, cache_stride, slot_stride, row_stride, width, BLOCK: tl.constexpr):
    token, at = tl.program_id(0), tl.arange(0, BLOCK)
    slot = tl.load(slots + token * slot_stride)
    live = (at < width) & (slot >= 0)
    tl.store(cache + slot * cache_stride + at, tl.load(rows + token * row_stride + at, live), live)


def write_cache(cache, slots, rows):
    strides, width = (cache.stride(0), slots.stride(0), rows.stride(0)), rows.shape[1]
    _write[(len(rows),)](cache, slots, rows, *strides, width, triton.next_power_of_2(width))


@triton.jit
def _attend(out, q, k, v, table, lengths, pages, scale, PAGE: tl.constexpr, DIM: tl.constexpr):
    sequence, slot, d = tl.program_id(0), tl.arange(0, PAGE), tl.arange(0, DIM)
    query, length = tl.load(q + sequence * DIM + d), tl.load(lengths + sequence)
    top, total, acc = tl.full((), -float("inf"), tl.float32), tl.zeros((), tl.float32), tl.zeros((DIM,), tl.float32)
    for page in range(tl.cdiv(length, PAGE)):
        at = (tl.load(table + sequence * pages + page) * PAGE + slot[:, None]) * DIM + d
        live = page * PAGE + slot < length
        scores = tl.where(live, tl.sum(query * tl.load(k + at, live[:, None], 0.0), 1) * scale, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 0))
        p, shrink = tl.exp(scores - new_top), tl.exp(top - new_top)
        acc = acc * shrink + tl.sum(p[:, None] * tl.load(v + at, live[:, None], 0.0), 0)
        top, total = new_top, total * shrink + tl.sum(p, 0)
    tl.store(out + sequence * DIM + d, acc / total)


def paged_attention(out, q, k, v, table, lengths):
    assert out.is_contiguous()
    q, k, v, table, lengths = (tensor.contiguous() for tensor in (q, k, v, table, lengths))
    _attend[(len(q),)](out, q, k, v, table, lengths, table.shape[1], q.shape[1] ** -0.5, *k.shape[1:])


@triton.jit
def _place(order, next_place, experts):
    token = tl.program_id(0)
    tl.store(order + tl.atomic_add(next_place + tl.load(experts + token), 1), token)


def align(order, experts, count, block):
    """Groups the tokens by expert, in any order, and pads each group to whole blocks with the number of tokens."""
    assert order.is_contiguous()
    padded = (torch.bincount(experts, minlength=count) + block - 1) // block * block
    order.fill_(len(experts))
    _place[(len(experts),)](order, padded.cumsum(0) - padded, experts.contiguous())
